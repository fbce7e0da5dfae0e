import { expect, test } from 'vitest';
import { awaitGuest } from '../../../src/lifecycle/wait.ts';
import { World } from './world.ts';

const nics = { net0: { network: 'lan' }, net1: { network: 'dmz' } };

/** Each answer is the addresses of `net0` and of `net1`. Returns how often the guest was asked. */
async function questionsFor(wait_for: object | undefined, answers: string[][][]) {
  const world = new World('new');
  world.apply({ nics });
  const macs = Object.values(world.stored.nics).map(({ mac }) => mac);
  const limit = new AbortController();
  let asked = 0;
  const addresses = async () => {
    if (asked === answers.length - 1) limit.abort();
    return new Map(answers[asked++].map((own, at) => [macs[at], own]));
  };
  const { policy } = world.plan({ nics, wait_for }).configuration;
  await awaitGuest({ addresses }, world.vm, { power: 'on' }, policy, { signal: limit.signal });
  return asked;
}

test.each([
  ['the family that comes late', { address: 'ipv6' }, [[['10.0.0.5', 'fe80::1']], [['10.0.0.5', 'fd00::5']]]],
  [
    'the NIC that comes late',
    { nic: 'net1' },
    [
      [['10.0.0.5'], []],
      [['10.0.0.5'], ['10.1.0.5']],
    ],
  ],
  ['either family, on a guest with IPv6 alone', { address: 'any' }, [[['fe80::1']], [['fd00::5']]]],
  ['an address, on a NIC that is listed without one', { address: 'ipv4' }, [[[]], [['10.0.0.5']]]],
  ['more than the address that Windows gives itself', { address: 'ipv4' }, [[['169.254.3.4']], [['10.0.0.5']]]],
])('a wait lasts until there is %s, and needs no gateway', async (_what, wait, answers) => {
  expect(await questionsFor(wait, [...answers, []])).toBe(2);
});

test('a wait for what never comes ends with its time limit', async () => {
  await expect(questionsFor({ address: 'ipv4' }, [[['fd00::5']], [['fd00::5']]])).rejects.toThrow('no address');
});

test('without wait_for, a guest that has no address is asked once', async () => {
  expect(await questionsFor(undefined, [[], []])).toBe(1);
});
