import { describe, expect, test } from 'vitest';
import { UNKNOWN } from '../../../src/plugin/api.ts';
import { diskFields } from '../../../src/resources/objects/disk.ts';
import { defaultRange, networkFields } from '../../../src/resources/objects/network-fields.ts';
import { createProvider } from '../../../src/resources/provider.ts';
import { mergeObservedTree } from '../../../src/schema/tree.ts';

const [A, B] = ['a'.repeat(64), 'b'.repeat(64)];

async function plan(type, prior, config, privateState = {}) {
  const errors = [];
  const call = { report: ({ severity, detail }) => severity === 'error' && errors.push(detail) };
  const { requiresReplace = [] } = await createProvider({}).resources[type].plan({ prior, config, privateState }, call);
  return { replace: requiresReplace.flat(), errors: errors.join('\n') };
}

describe('what replaces an image', () => {
  const prior = { id: 'x', url: 'https://example.com/a', checksum: A };
  test.each([
    [{ checksum: `SHA256:${A.toUpperCase()}` }, []],
    [{ checksum: null }, []],
    [{ url: null, file: 'a' }, []],
    [{ url: UNKNOWN }, []],
    [{ storage: 'local' }, []],
    [{ storage: 'other' }, ['storage']],
    [{ checksum: B }, ['checksum']],
    [{ checksum: UNKNOWN }, ['checksum']],
    [{ url: 'https://example.com/b', checksum: null }, ['url']],
  ])('%o', async (edit, replace) => {
    const result = await plan('steady_image', prior, { ...prior, ...edit }, { seen: { storage: 'local' } });
    expect(result).toEqual({ replace, errors: '' });
  });
});

test.each([
  [{ size: '1024M' }, /^$/],
  [{ size: UNKNOWN, storage: UNKNOWN }, /^$/],
  [{ name: null }, /^$/],
  [{ size: '1023M' }, /never shrink/],
  [{ name: 'other' }, /keeps its name/],
  [{ format: 'raw' }, /keeps its format/],
])('%o never replaces a disk', async (edit, errors) => {
  const prior = { id: 'x', name: 'data', size: '1GiB', capacity: 2 ** 30 };
  const result = await plan('steady_disk', prior, { ...prior, ...edit }, { seen: { format: 'qcow2' } });
  expect(result).toEqual({ replace: [], errors: expect.stringMatching(errors) });
});

test("refresh allows for a disk's rounding, and shows its growth", () => {
  const [rounded, grown] = [{ size: 4 * 2 ** 20 }, { size: 2 ** 30 }];
  expect(mergeObservedTree(diskFields, { size: '1.5 mb' }, rounded, rounded).size).toBe('1.5 mb');
  expect(mergeObservedTree(diskFields, { size: '1.5 mb' }, grown, rounded).size).toBe('1GiB');
});

test('refresh keeps spelling, and shows entries that came or went', () => {
  const lease = { mac: '52:54:00:AA:00:01', address: '10.0.0.2' };
  const seen = { leases: { a: { ...lease, mac: lease.mac.toLowerCase() } }, dns: { hosts: { 'x.y': '10.0.0.9' } } };
  const state = mergeObservedTree(networkFields, { leases: { a: lease, gone: lease } }, seen, null);
  expect([state.leases, state.dns.hosts]).toEqual([{ a: lease }, { 'x.y': '10.0.0.9' }]);
});

test.each([
  ['10.0.5.1/24', '10.0.5.2', '10.0.5.254'],
  ['192.168.7.254/22', '192.168.4.1', '192.168.7.253'],
  ['192.0.2.1/30', '192.0.2.2', '192.0.2.2'],
])('DHCP on %s leases %s to %s', (address, start, end) => {
  expect(defaultRange(address)).toEqual({ start, end });
});

test.each([
  [{}, /needs an address/],
  [{ mode: 'bridge' }, /needs the name of a bridge/],
  [{ mode: 'bridge', bridge: 'br0', ipv4: { address: '10.0.0.1/24' } }, /Remove ipv4/],
  [{ ipv4: { address: 'fd00::1/64' } }, /not an ipv4 address/],
  [{ ipv4: { address: '10.0.0.1/8' } }, /at most 65,535/],
  [{ ipv4: { address: '10.0.0.1/24', dhcp_start: '10.0.0.9' } }, /Give both/],
  [{ mode: 'isolated', leases: { a: { mac: '52:54:00:00:00:01', address: '10.0.0.2' } } }, /outside the network/],
  [{ mode: 'isolated', dns: { hosts: { 'a\nb': '10.0.0.2' } } }, /not valid/],
])('a network with %j is refused', async (settings, message) => {
  expect((await plan('steady_network', null, { name: 'lab', ...settings })).errors).toMatch(message);
});
