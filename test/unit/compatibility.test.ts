import { describe, expect, test } from 'vitest';
import { readConfiguration } from '../../src/guests/configuration.ts';
import type { Rules } from '../../src/guests/rules.ts';
import { vmKind } from '../../src/guests/vm/kind.ts';
import { newGuest } from '../../src/reconcile/baseline.ts';
import { compare } from '../../src/reconcile/compare.ts';
import { mergeObservation } from '../../src/reconcile/merge-observation.ts';
import { fromPrivateState, toPrivateState } from '../../src/resources/guest/private-state.ts';
import {
  digestsOnDisk,
  isRecording,
  RELEASES,
  readFixture,
  recordFixture,
  VERSION,
} from '../compatibility/releases.ts';
import { breaches, heldLines, surface } from '../compatibility/surface.ts';
import { rules } from './reconcile/world.ts';

const now = await surface();
if (isRecording) recordFixture('schema.txt', `${now.join('\n')}\n`);

test('this release has fixtures, and those of every release are as they were recorded', () => {
  expect(Object.keys(RELEASES)).toContain(VERSION);
  expect(digestsOnDisk()).toEqual(RELEASES);
});

test.each(Object.keys(RELEASES))('the schema only adds to that of %s', (release) => {
  expect(breaches(readFixture(release, 'schema.txt').trimEnd().split('\n'), now)).toEqual([]);
});

test.each([
  ['a dropped attribute', 'resource.steady_vm.cpus is optional', [], 1],
  ['another type', 'resource.steady_vm.cpus is number', ['resource.steady_vm.cpus is string'], 1],
  ['a dropped choice', 'resource.steady_vm.firmware takes `efi`', [], 1],
  ['a newly sensitive output', 'resource.steady_vm.id is computed', ['resource.steady_vm.id is computed sensitive'], 1],
  ['a new required attribute', undefined, ['resource.steady_vm.nics.speed is required'], 1],
  ['a new optional attribute', undefined, ['resource.steady_vm.nics.speed is optional'], 0],
  ['a new resource', undefined, ['resource.steady_new exists', 'resource.steady_new.name is required'], 0],
  ['a demand that is lifted', 'resource.steady_vm.name is required', ['resource.steady_vm.name is optional'], 0],
])('%s counts as it should', (_change, dropped, added, count) => {
  expect(breaches(now, [...now.filter((line) => line !== dropped), ...added])).toHaveLength(count);
});

describe('a release that holds more than the one that made a VM', () => {
  const { cpu_model, ...vm } = rules.vm;
  const { cache, ...fields } = rules.devices.disks.fields;
  const earlier: Rules = { ...rules, vm, devices: { disks: { ...rules.devices.disks, fields } } };
  const listing: Rules = { ...rules, laterFields: ['vm.cpu_model', 'disks.cache', 'nics'] };
  const seen = (stored: object) => ({
    id: '1',
    uuid: 'u',
    host: 'h',
    power: 'off',
    boot: '',
    borrowed: [],
    marks: {},
    facts: {},
    stored,
    running: stored,
  });
  const disk = { kind: 'volume', volume: 'v', size: 2 ** 30 };
  const found = (model: string) =>
    seen({
      vm: { name: 'a', cpu_model: model },
      disks: { scsi0: { ...disk, cache: 'none' } },
      nics: { net0: { network: 'n' } },
    });

  /** The differences that each of a series of refreshes leaves, with private state in between. */
  function driftUnder(later: Rules, ...models: string[]) {
    let known = newGuest(earlier, false, seen({ vm: { name: 'a' }, disks: { scsi0: disk } }));
    return models.map((model) => {
      const saved = JSON.parse(JSON.stringify(toPrivateState(known)));
      known = mergeObservation(
        fromPrivateState(saved, later, false, { volumes: known.volumes, marks: {}, pending: [] }),
        found(model),
      );
      const labels = compare(known, readConfiguration(vmKind, {})).differences.map(({ path }) => path.join('.'));
      return labels.filter((label) => /cpu_model|cache|nics/.test(label));
    });
  }

  test('takes what it first finds for the baseline, and only later changes for drift', () => {
    expect(driftUnder(listing, 'host', 'host', 'other')).toEqual([[], [], ['cpu_model']]);
    expect(breaches(heldLines(earlier), heldLines(listing))).toEqual([]);
  });

  test('fails the check of the schema unless it lists what it adds', () => {
    expect(driftUnder(rules, 'host')).toEqual([['nics.net0', 'cpu_model', 'disks.scsi0.cache']]);
    expect(breaches(heldLines(earlier), heldLines(rules))[1]).toMatch(/Append this to laterFields.*vm.cpu_model/);
  });
});
