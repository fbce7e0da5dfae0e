import { expect, test } from 'vitest';
import { succeedsVolume } from '../../../src/platforms/libvirt/vm/layers.ts';
import { untilWhole } from '../../../src/platforms/libvirt/wire/client.ts';

const VOLUME = { pool: 'default', name: 'disk', key: '/images/disk' };
const sighting = (id: string, facts = {}) => ({ id: `/images/${id}`, mark: {}, facts });

test('a download that comes short is repeated, and never passes for the whole', async () => {
  const answers = [undefined, undefined, 'whole'];
  expect(await untilWhole(VOLUME, async () => answers.shift())).toBe('whole');
  await expect(untilWhole(VOLUME, async () => undefined)).rejects.toThrow('only a part of "disk"');
});

test.each([
  ['web-1234abcd-scsi0.backup', 'web-1234abcd-scsi0.qcow2', true],
  ['web-1234abcd-scsi0.qcow2', 'web-1234abcd-scsi0-2.qcow2', false],
  ['web-1234abcd-scsi0.qcow2', 'web-1234abcd-scsi0.copy', false],
  ['web.example.com-root', 'web.example.com-data', false],
  ['golden.clone', 'golden.qcow2', false],
])('with nothing but names to go by, %s is succeeded by %s: %s', (last, now, succeeds) => {
  expect(succeedsVolume(sighting(last), sighting(now), 'scsi0')).toBe(succeeds);
});
