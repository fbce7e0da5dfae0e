import { describe, expect, test } from 'vitest';
import { creationEdits } from '../../../src/reconcile/creation-inputs.ts';
import { interfacesOf } from '../../../src/reconcile/interfaces.ts';
import { plannedOutputs } from '../../../src/reconcile/planned-outputs.ts';
import { whileApplying } from '../../../src/reconcile/record.ts';
import { outputsOf } from '../../../src/resources/guest/state.ts';
import { UNKNOWN } from '../../../src/schema/inputs.ts';
import { World } from './world.ts';

const disk = { size: '1G' };
const nic = { network: 'lan' };
const foreign = { kind: 'volume', volume: 'theirs', size: 1 };

function made(inputs: Record<string, unknown>) {
  const world = new World('new');
  world.apply(inputs);
  return world;
}

describe('settings', () => {
  test('state keeps the spelling until the VM really differs', () => {
    const world = made({ memory: '2g', tags: ['b', 'a'] });
    expect(world.refresh()).toEqual({ memory: '2g', tags: ['b', 'a'] });
    world.outside({ 'vm.memory': 2 ** 29, 'vm.cpus': 3 });
    expect(world.refresh()).toEqual({ memory: '512MiB', cpus: 3, tags: ['b', 'a'] });
    world.outside({ 'vm.memory': 2 ** 31, 'vm.cpus': 1 });
    expect(world.refresh()).toEqual({ memory: '2g', tags: ['b', 'a'] });
  });

  test("a clone returns to its template's value, and then leaves the setting alone", () => {
    const world = new World('clone', { cpus: 4, protect: true });
    expect(world.apply({ cpus: 2 })).toEqual(['set protect', 'set cpus']);
    world.apply({});
    expect(world.stored.vm.cpus).toBe(4);
    world.outside({ 'vm.cpus': 8 });
    expect(world.plan({}).steps).toEqual([]);
  });

  test("a NIC returns to its template's network, and one that was added keeps its own", () => {
    const world = new World('clone', { nics: { net0: nic } });
    world.apply({ nics: { net0: { network: 'dmz' }, net1: { network: 'dmz' } } });
    world.apply({ nics: { net1: {} } });
    expect(world.stored.nics).toMatchObject({ net0: nic, net1: { network: 'dmz' } });
  });

  test('reaching a ceiling is no change of the ceiling', () => {
    const world = made({ cpus: 2, max_cpus: 4 });
    expect(world.plan({ cpus: 4, max_cpus: 4 }).lastChange.restarts).toBe(false);
    expect(world.plan({ cpus: 4 }).steps).toEqual(['set cpus']);
    expect(world.plan({ cpus: 3 }).lastChange.reasons).toEqual(['max_cpus']);
  });

  test('a write-only secret is sent once for each version, and an outside secret is never remembered', () => {
    const inputs = (password: unknown, version: string) => ({
      libvirt: { graphics: { password_wo: password } },
      secrets_version: version,
    });
    const world = made(inputs('one', '1'));
    expect(world.plan(inputs('two', '1')).steps).toEqual([]);
    expect(world.plan(inputs(UNKNOWN, '1')).configuration.unknown).toEqual([]);
    expect(world.plan(inputs('two', '2')).steps).toEqual(['set libvirt.graphics.password']);

    world.apply({ libvirt: { graphics: { password: 'mine' } } });
    world.outside({ 'vm.libvirt.graphics.password': 'theirs' });
    expect(JSON.stringify([world.refresh(), world.vm])).not.toContain('theirs');
    expect(world.plan({ libvirt: { graphics: { password: 'mine' } } }).steps).toEqual([
      'set libvirt.graphics.password',
    ]);
  });

  test('an inherited boot order follows the devices that remain', () => {
    const world = new World('clone', { disks: { scsi0: disk }, nics: { net0: nic }, boot_order: ['net0', 'scsi0'] });
    world.apply({ remove: ['net0'] });
    expect(world.stored.vm.boot_order).toEqual(['scsi0']);
  });
});

describe('ownership', () => {
  test('a volume swapped into a declared slot is foreign', () => {
    const world = made({ disks: { scsi0: disk } });
    world.outside({ 'disks.scsi0': foreign });
    expect(world.plan({ disks: { scsi0: disk } }).errors).toEqual([expect.stringContaining('attach = "theirs"')]);
    expect(world.plan({}).steps).toEqual([]);
    expect(world.vm.volumes).toEqual({});
  });

  test('an owned volume that somebody moved to another slot stays owned, and is not deleted', () => {
    const world = made({ disks: { scsi0: disk } });
    const { scsi0 } = world.stored.disks;
    world.outside({ 'disks.scsi0': null, 'disks.scsi3': scsi0 });
    expect(world.plan({}).steps).toEqual([]);
    expect(world.vm.volumes).toEqual({ scsi3: scsi0.volume });
  });

  test('neither remove nor inherit_devices touches a foreign disk', () => {
    const world = new World('clone', { disks: { scsi0: disk, scsi1: disk } });
    world.apply({ remove: ['scsi1'] });
    world.outside({ 'disks.scsi1': foreign });
    expect(world.apply({ remove: ['scsi1'], inherit_devices: false })).toEqual(['remove disks.scsi0']);
    expect(world.apply({})).toEqual([]);
  });

  test('an attached volume is detached and swapped, never deleted', () => {
    const world = made({ disks: { scsi1: { attach: 'a' } } });
    const swap = world.plan({ disks: { scsi1: { attach: 'b' } } });
    expect([swap.steps, swap.lastChange.deletes_disks]).toEqual([['remove disks.scsi1', 'add disks.scsi1'], []]);
    expect(world.plan({ disks: { scsi1: disk } }).errors).toEqual([expect.stringContaining('cannot change its kind')]);
    expect(world.plan({}).lastChange.deletes_disks).toEqual([]);
  });

  test('attach gives up an owned volume', () => {
    const world = made({ disks: { scsi0: disk } });
    expect(world.apply({ disks: { scsi0: { attach: world.stored.disks.scsi0.volume } } })).toEqual([]);
    expect(world.vm.volumes).toEqual({});
  });

  test('protect refuses the deletion of a disk', () => {
    const world = made({ protect: true, disks: { scsi0: disk } });
    expect(world.plan({ protect: true }).errors).toEqual([
      expect.stringMatching(/^protect: This would delete the disk scsi0/),
    ]);
  });

  test('after a failed update the next plan finishes the work, or undoes it', () => {
    const before = { disks: { scsi0: disk, scsi2: { attach: 'a' } } };
    const after = { disks: { scsi1: disk, scsi2: { attach: 'b' } } };
    const world = made(before);
    const plan = world.plan(after);
    world.vm = whileApplying(plan.vm, plan.configuration, plan);
    world.outside({ 'disks.scsi1': { ...world.stored.disks.scsi0, volume: 'made' } });
    expect(world.plan(after).steps).toEqual(['remove disks.scsi0', 'remove disks.scsi2', 'add disks.scsi2']);
    expect(world.plan(before).steps).toEqual(['remove disks.scsi1']);
  });
});

describe('import', () => {
  const found = {
    memory: '4G',
    disks: { scsi0: disk, scsi1: disk, ide2: { iso: '' } },
    nics: { net0: nic, net1: nic },
  };

  test('describes what differs from the defaults', () => {
    expect(new World('import', found).refresh()).toEqual({
      power: 'off',
      memory: '4GiB',
      disks: { scsi0: { size: '1GiB' }, scsi1: { size: '1GiB' } },
      nics: { net0: { ...nic, mac: expect.any(String) }, net1: { ...nic, mac: expect.any(String) } },
    });
  });

  test('keeps what is not declared, and owns what is', () => {
    const world = new World('import', found);
    expect(world.apply({ disks: { scsi0: { image: 'debian' } }, nics: { net0: nic } })).toEqual([]);
    expect(Object.keys(world.vm.volumes)).toEqual(['scsi0']);
    expect(world.plan({}).steps).toEqual(['remove disks.scsi0', 'remove nics.net0']);
  });

  test('adopts what cannot be read, without reseeding or replacing', () => {
    const inputs = { cloud_init: { user: 'ops' }, replace_on: ['cloud_init'] };
    const world = new World('import', inputs);
    expect(creationEdits(world.vm, world.plan(inputs).configuration)).toEqual([]);
    expect(world.apply(inputs)).toEqual([]);
    const edit = world.plan({ ...inputs, cloud_init: { user: 'dev' } });
    expect(creationEdits(world.vm, edit.configuration)).toMatchObject([{ path: ['cloud_init'], effect: 'replaces' }]);
  });
});

test('the seed drive comes and goes with first-boot data, and yields its slot', () => {
  const world = new World('new');
  const cloud_init = { user: 'ops' };
  expect(world.apply({ cloud_init })).toContain('add disks.ide2');
  expect(world.apply({ cloud_init, disks: { ide2: { iso: '' } } })).toEqual([
    'remove disks.ide2',
    'add disks.ide2',
    'add disks.ide3',
  ]);
  expect(world.apply({ cloud_init, disks: { ide2: { iso: '' }, scsi5: { cloud_init: true } } })).toEqual([
    'remove disks.ide3',
    'add disks.scsi5',
  ]);
  expect(world.apply({ disks: { ide2: { iso: '' } } })).toEqual(['remove disks.scsi5', 'set cloud_init.user']);
});

describe('restarts', () => {
  test('a disk that the guest holds cannot be deleted later, so defer refuses', () => {
    const world = made({ disks: { sata0: disk } });
    expect(world.plan({ restart: 'defer' }).errors).toEqual([expect.stringContaining('cannot be stored for later')]);
  });

  test('a change is judged against what the guest runs with', () => {
    const world = made({ cpus: 2 });
    world.apply({ cpus: 2, max_cpus: 8, restart: 'defer' });
    expect(world.plan({ cpus: 4, max_cpus: 8 }).lastChange.reasons).toEqual(['cpus', 'max_cpus']);
    expect(world.plan({ cpus: 2 }).lastChange.restarts).toBe(false);
  });

  test.each([
    [{ description: UNKNOWN }, false, []],
    [{ disks: { scsi0: { size: UNKNOWN } } }, false, []],
    [{ disks: { scsi0: disk, scsi1: { attach: UNKNOWN } } }, false, []],
    [{ disks: { scsi0: disk, sata0: { image: UNKNOWN } } }, true, ['disks.sata0']],
    [{ memory: UNKNOWN }, UNKNOWN, UNKNOWN],
    [{ memory: UNKNOWN, agent: true }, true, UNKNOWN],
    [{ memory: UNKNOWN, power: 'off' }, false, []],
    [{ memory: UNKNOWN, restart: 'deny' }, false, []],
    [{ agent: true, restart: UNKNOWN }, UNKNOWN, UNKNOWN],
    [{ agent: true, power: UNKNOWN }, UNKNOWN, UNKNOWN],
    [{ cloud_init: UNKNOWN }, UNKNOWN, UNKNOWN],
    [{ disks: UNKNOWN }, UNKNOWN, UNKNOWN],
  ])('with unknown inputs, case %#', (inputs, restarts, reasons) => {
    const plan = made({ disks: { scsi0: disk } }).plan({ disks: { scsi0: disk }, ...inputs });
    expect(plan.errors).toEqual([]);
    expect(plan.lastChange).toEqual({ restarts, reasons, deletes_disks: inputs.disks === UNKNOWN ? UNKNOWN : [] });
  });
});

describe('addresses', () => {
  const inputs = { nics: { net0: nic } };
  function leased(addresses: string[]) {
    const world = made(inputs);
    const guest = new Map([[world.stored.nics.net0.mac, addresses]]);
    const interfaces = interfacesOf(world.vm, guest, {});
    const prior = outputsOf(world.vm, { id: '1', uuid: 'u', host: 'h', power: 'on' } as never, interfaces, null);
    const planned = (edit: Record<string, unknown>) => {
      const plan = world.plan({ ...inputs, ...edit });
      return plannedOutputs({ guest: plan.vm, configuration: plan.configuration, plan, prior });
    };
    return { world, interfaces, planned };
  }

  test.each([
    [{ memory: '2G' }, '10.0.0.5'],
    [{ nics: { net0: nic, net1: nic } }, '10.0.0.5'],
    [{ wait_for: { address: 'any' } }, '10.0.0.5'],
    [{ nics: { net0: { network: 'dmz' } } }, UNKNOWN],
    [{ nics: { net0: { ...nic, ipv4: { address: '192.0.2.9/24' } } } }, '192.0.2.9'],
    [{ power: 'off' }, null],
  ])('the plan for %j', (edit, address) => {
    expect(leased(['127.0.0.1', '10.0.0.5', 'fe80::1']).planned(edit).ipv4_address).toBe(address);
  });

  test('adding wait_for opens a missing address', () => {
    expect(leased([]).planned({ wait_for: { address: 'ipv4' } }).ipv4_address).toBe(UNKNOWN);
    expect(leased([]).planned({ tags: ['a'] }).ipv4_address).toBe(null);
  });

  test('the first address outlasts silence, a boot and a second address', () => {
    const { world, interfaces } = leased(['10.0.0.5']);
    const seen = (addresses?: string[]) =>
      interfacesOf(world.vm, addresses && new Map([[interfaces.net0.mac, addresses]]), interfaces).net0.ipv4;
    expect([seen(), seen([]), seen(['10.0.0.1', '10.0.0.5']), seen(['10.0.0.9'])]).toEqual([
      ['10.0.0.5'],
      ['10.0.0.5'],
      ['10.0.0.5', '10.0.0.1'],
      ['10.0.0.9'],
    ]);
  });
});

describe('a check that involves two settings', () => {
  const twoSockets = { cpus: 2, max_cpus: 4, cpu_sockets: 2 };

  test('refuses a change to either', () => {
    const world = made(twoSockets);
    expect(world.plan({ ...twoSockets, cpu_sockets: 4 }).errors).toEqual(['cpu_sockets: This must divide cpus.']);
    expect(world.plan({ ...twoSockets, cpus: 3 }).errors).toEqual(['cpu_sockets: This must divide cpus.']);
  });

  test('waits while the other is unknown', () => {
    expect(made(twoSockets).plan({ ...twoSockets, cpu_sockets: 4, cpus: UNKNOWN }).errors).toEqual([]);
  });

  test('lets a VM keep what it already has', () => {
    const world = made(twoSockets);
    world.outside({ 'vm.cpus': 3 });
    expect(world.plan({ ...twoSockets, cpus: 3, tags: ['a'] }).errors).toEqual([]);
  });
});

test.each([
  [{ cpus: 4, max_cpus: 4 }, { cpus: 2 }, ['set cpus', 'set max_cpus']],
  [{ memory: '2G', max_memory: '2G' }, { memory: '1G' }, ['set memory', 'set max_memory']],
])('going below a ceiling that left no room makes that room: %j', (full, less, steps) => {
  const world = made(full);
  world.outside({ 'vm.max_cpus': 0, 'vm.max_memory': 0 });
  expect(world.plan(full).steps).toEqual([]);
  expect(world.plan({ ...full, ...less }).steps).toEqual(steps);
});
