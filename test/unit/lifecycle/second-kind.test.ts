// The core, run on a kind of guest that shares no declaration with the VM, against a platform held in memory.
import { expect, test } from 'vitest';
import { readConfiguration } from '../../../src/guests/configuration.ts';
import { Layout } from '../../../src/guests/layout.ts';
import { inheritanceFields, policyFields } from '../../../src/guests/policy-fields.ts';
import { createGuest } from '../../../src/lifecycle/create.ts';
import { destroyGuest } from '../../../src/lifecycle/destroy.ts';
import { Session } from '../../../src/lifecycle/session.ts';
import { updateGuest } from '../../../src/lifecycle/update.ts';
import type { KnownGuest } from '../../../src/reconcile/known-guest.ts';
import { planGuest } from '../../../src/reconcile/plan.ts';
import { choice, flag, line, name } from '../../../src/schema/codecs.ts';
import { creation, derived, keyed, setting, sticky } from '../../../src/schema/field.ts';
import { size } from '../../../src/schema/units.ts';

const mounts = keyed('', () => {}, {
  kind: derived(choice('volume', 'device'), ''),
  volume: derived(line, ''),
  attach: creation(name, ''),
  host_path: setting(line, ''),
  size: sticky(size, ''),
});
const fields = {
  name: sticky(name, ''),
  host: sticky(name, ''),
  power: setting(choice('on', 'off', 'ignore'), '', { neverInherited: true }),
  protect: setting(flag, ''),
  template: setting(flag, ''),
  swap: setting(size, ''),
  mounts,
};
const kind = {
  noun: 'container',
  layout: new Layout(fields, { mounts }, 'mounts'),
  policyFields: { ...policyFields, ...inheritanceFields },
  sourceKey: 'clone.container',
  seedInputs: [],
  driveInputs: { content: [], device: 'host_path' },
  answers: () => true,
  stateIn: () => [],
  driveHas: () => true,
  contradictions: () => [],
  implied: ({ declared }) => declared,
  settle: (_, desired) => desired,
  check: () => [],
  references: () => [],
};
const live = { impact: 'live' };
const rules = {
  platform: 'proxmox',
  kind,
  vm: { name: live, protect: live, swap: live },
  devices: { mounts: { add: 'live', remove: 'restart', fields: { size: live, host_path: live } } },
};

function world() {
  const [steps, volumes, errors, failing] = [[], new Set(), [], new Set()];
  let [stored, power] = [undefined, 'off'];
  const step =
    (label, act = () => {}) =>
    async (...args) => {
      steps.push(label);
      if (failing.has(label)) throw new Error(`${label} failed`);
      return act(...args);
    };
  const remove = (_, cleared) => cleared.map(({ id }) => volumes.delete(id));
  const driver = {
    observe: async () =>
      stored && {
        id: '1',
        uuid: 'u',
        host: '',
        power,
        stored,
        running: stored,
        boot: '',
        borrowed: [],
        marks: {},
        facts: {},
      },
    holdings: async () =>
      Object.entries(stored.mounts).map(([slot, { volume }]) => ({ id: volume, role: 'disk', slot })),
    addresses: async () => undefined,
    preflight: step('preflight', () => []),
    create: step('create', ({ created }) => {
      stored = { vm: {}, mounts: {} };
      created({ id: '1', uuid: 'u' });
    }),
    write: step('write', (_, { desired }) => {
      const filled = Object.entries(desired.mounts).map(([slot, mount]) => [slot, { ...mount, volume: `vol-${slot}` }]);
      stored = { vm: desired.vm, mounts: Object.fromEntries(filled) };
      for (const [, { volume }] of filled) volumes.add(volume);
    }),
    discard: step('discard', remove),
    destroy: step('destroy', remove),
    start: step('start', () => (power = 'on')),
    shutDown: step('shut down', () => (power = 'off')),
    powerOff: step('power off', () => (power = 'off')),
  };
  const session = new Session(() => {});
  session.connection = {
    objects: { snapshots: { list: async () => [] } },
    volumes: {
      survey: async () => ({ uses: [], unread: [] }),
      usesBy: async () => [],
      identify: async ({ id }) => (volumes.has(id) ? {} : undefined),
    },
  };
  const context = { session, driver, rules };
  const call = {
    signal: new AbortController().signal,
    report: ({ severity, detail }) => severity === 'error' && errors.push(detail),
  };
  const ref = { id: '1', uuid: 'u' };
  let known: KnownGuest | undefined;
  return {
    steps,
    volumes,
    errors,
    failing,
    plan: (inputs) => planGuest(known, readConfiguration(kind, inputs)),
    async apply(inputs) {
      const configuration = readConfiguration(kind, inputs);
      steps.length = 0;
      const { progress } = await (known
        ? updateGuest(context, { ref, known, configuration, wantsAddresses: false }, call, 'it')
        : createGuest(context, false, configuration, call, 'it'));
      known = progress?.guest ?? known;
    },
    destroy: () =>
      destroyGuest(
        context,
        { ...known, ...ref, name: 'dns', host: '', spared: [] },
        readConfiguration(kind, {}).policy,
        call,
        'it',
      ),
  };
}

const one = { name: 'dns', swap: '1G', mounts: { rootfs: { size: '8G' } } };
const two = { ...one, mounts: { ...one.mounts, mp0: { size: '1G' } } };

test('an update checks, shuts down, writes, deletes and starts, in that order', async () => {
  const { apply, plan, destroy, steps, volumes, errors } = world();
  await apply(two);
  expect(plan(two).differences).toEqual([]);
  expect(plan(one).lastChange).toEqual({ restarts: true, reasons: ['mounts.mp0'], deletes_disks: ['mp0'] });
  await apply(one);
  expect(steps).toEqual(['preflight', 'shut down', 'write', 'discard', 'start']);
  expect([...volumes]).toEqual(['vol-rootfs']);
  await destroy();
  expect([[...volumes], errors]).toEqual([[], []]);
});

test('a deletion that fails stays on record, and the next plan announces it again', async () => {
  const { apply, plan, steps, volumes, errors, failing } = world();
  await apply(two);
  failing.add('discard');
  await apply(one);
  expect([errors, steps.at(-1), volumes.has('vol-mp0')]).toEqual([['discard failed'], 'start', true]);
  expect(plan(one).lastChange.deletes_disks).toEqual(['mp0']);
  expect(plan({ ...one, mounts: { ...one.mounts, mp1: { attach: 'vol-mp0' } } }).lastChange.deletes_disks).toEqual([]);
  failing.clear();
  await apply(one);
  expect([[...volumes], plan(one).lastChange.deletes_disks]).toEqual([['vol-rootfs'], []]);
});

test('protection holds until an apply of its own has lifted it', async () => {
  const { apply, plan } = world();
  await apply({ ...two, protect: true });
  expect(plan({ ...one, protect: false }).problems.map(({ path }) => path)).toEqual([['protect']]);
  await apply(two);
  expect(plan(one).problems).toEqual([]);
});
