import { expect, test } from 'vitest';
import { BUSES, positionOf, slotAt, volumeOf } from '../../../src/platforms/vsphere/vm/devices.ts';
import { readExtraConfig } from '../../../src/platforms/vsphere/vm/fields/extra-config.ts';
import { formatNotes, notedList, notedText, parseNotes } from '../../../src/platforms/vsphere/vm/notes.ts';
import { rules } from '../../../src/platforms/vsphere/vm/rules.ts';
import { slotsInOthersDirectories } from '../../../src/platforms/vsphere/volumes/borrowed.ts';
import { localNames } from '../../../src/platforms/vsphere/volumes/fleet.ts';
import { Ref } from '../../../src/platforms/vsphere/wire/data.ts';
import { Datastores } from '../../../src/platforms/vsphere/wire/datastores.ts';
import { Tree } from '../../../src/platforms/vsphere/wire/inventory.ts';

test('every slot has a place of its own, and SCSI unit 7 is none of them', () => {
  for (const [bus, { controllers, perController }] of Object.entries(BUSES)) {
    const slots = Array.from({ length: controllers * perController }, (_, index) => `${bus}${index}`);
    const positions = slots.flatMap((slot) => positionOf(slot) ?? []);
    expect(positions.map(slotAt)).toEqual(slots);
    expect(positions.some(({ unit }) => unit === 7)).toBe(bus === 'sata' || bus === 'nvme');
    expect(positionOf(`${bus}${slots.length}`)).toBeUndefined();
  }
});

test('the higher units of a paravirtual controller get slots that collide with no other', () => {
  const units = Array.from({ length: 65 }, (_, unit) => unit).filter((unit) => unit !== 7);
  const slots = [0, 1, 2, 3].flatMap((controller) => units.map((unit) => slotAt({ bus: 'scsi', controller, unit })));
  expect(new Set(slots).size).toBe(256);
});

test.each([
  [['[a] vm/vm.vmdk'], '[a] vm/vm.vmdk'],
  [['[a] vm/vm-000002.vmdk', '[a] vm/vm-000001.vmdk', '[a] vm/vm.vmdk'], '[a] vm/vm.vmdk'],
  [['[a] vm/vm-000001.vmdk', '[a] vm/vm.vmdk', '[a] golden/golden.vmdk'], '[a] vm/vm.vmdk'],
])('the volume of the chain %j is %s', (chain, volume) => {
  const backing = chain.reduceRight<object | undefined>((parent, fileName) => ({ fileName, parent }), undefined);
  expect(volumeOf({ backing } as never)).toBe(volume);
});

test('ownership follows a disk that Storage vMotion moved, and nothing else', () => {
  const [uuid, other] = ['6000c29aaaaabbbbcccc111122223333', '6000c29aaaaabbbbcccc444455556666'];
  const lastSightings = [
    { mark: { uuid }, facts: {} },
    { mark: {}, facts: { diskIds: ['scsi1 111122223333', 'scsi10 444455556666'] } },
  ];
  for (const last of lastSightings) {
    const succeeds = (id: string, mark: object) =>
      rules.succeedsVolume?.({ id: '[a] vm/x.vmdk', ...last }, { id, mark, facts: {} }, 'scsi1');
    expect(succeeds('[b] vm/vm_1.vmdk', { uuid })).toBe(true);
    expect(succeeds('[a] vm_1/vm_2.vmdk', { uuid }), 'away and back').toBe(true);
    expect(succeeds('[b] vm/x.vmdk', { uuid: other }), 'another disk').toBe(false);
    expect(succeeds('[a] vm/copy.vmdk', { uuid }), 'a copy beside it').toBe(false);
    expect(succeeds('[b] vm/x.vmdk', {}), 'no UUID').toBe(false);
  }
});

test("another datacenter's datastores go by our name for the same storage", () => {
  const found = (type: string, id: string, name: string, parent?: string, url?: string) => ({
    ref: new Ref(type, id),
    values: { name, parent: parent && new Ref('Datacenter', parent), summary: { url } },
  });
  const theirs = [
    found('Datastore', 'd3', 'nfs-east', 'east', 'ds:///1'),
    found('Datastore', 'd4', 'local', 'east', 'ds:///3'),
  ];
  const ours = [
    found('Datastore', 'd1', 'nfs', 'west', 'ds:///1'),
    found('Datastore', 'd2', 'local', 'west', 'ds:///2'),
  ];
  const tree = new Tree(
    [found('Datacenter', 'west', 'west'), found('Datacenter', 'east', 'east'), ...ours, ...theirs],
    'west',
  );
  const names = (datastores) =>
    Object.fromEntries(
      localNames(
        tree,
        datastores.map(({ ref }) => ref),
      ),
    );
  expect(names(ours)).toEqual({ nfs: 'nfs', local: 'local' });
  expect(names(theirs)).toStrictEqual({ 'nfs-east': 'nfs', local: undefined });
});

test('notes that a guest has garbled read as absent or empty, never as another type', () => {
  const notes = (json: string) => parseNotes(Buffer.from(json).toString('base64'));
  expect([parseNotes(undefined), parseNotes('%%%'), notes('null'), notes('7')]).toEqual(Array(4).fill(undefined));
  const odd = notes('{"a":["x"],"b":"x","c":{"d":1},"e":"\\u0000outside"}');
  expect([notedText(odd, 'a'), notedList(odd, 'b'), notedText(odd, 'c'), notedText(odd, 'e')]).toEqual([
    '',
    [],
    '',
    '',
  ]);
  expect(parseNotes(formatNotes({ a: 'x', b: [], c: false, d: true }))).toEqual({ a: 'x', d: true });
});

test('keys that the server rewrites are not read, so that an import cannot pin them', () => {
  const keys = [
    'cpuid.coresPerSocket.cookie',
    'guestOS.detailed.data',
    'vm.genidX',
    'vmxstats.filename',
    'nvram',
    'scsi0:0.redo',
    'guestinfo.vmtools.buildNumber',
    'guestinfo.role',
    'svga.present',
  ];
  const extraConfig = new Map(keys.map((key) => [key, '1']));
  expect(Object.keys(readExtraConfig({ extraConfig } as never))).toEqual(['guestinfo.role', 'svga.present']);
});

test("on vSAN, others' directories are known by the names behind their UUIDs", async () => {
  const names = ['vm', 'steady-disks', 'kubevols', 'more-of-vm'];
  const file = names.map((friendlyName, at) => ({ friendlyName, path: `${at}f3a9c5e-1b2c-3d4e-5f60-0025b5000a01` }));
  let searches = 0;
  const datastores = new Datastores(
    undefined as never,
    undefined as never,
    undefined as never,
    { run: async () => ++searches && { file } } as never,
    {
      find: async () => ({ values: { browser: new Ref('HostDatastoreBrowser', 'b'), summary: { type: 'vsan' } } }),
    } as never,
  );
  const disks = new Map(
    file.map(({ path }, at) => [`scsi${at}`, { $type: 'VirtualDisk', backing: { fileName: `[vsan] ${path}/d.vmdk` } }]),
  );
  const machine = { slots: { disks }, home: { directory: file[0].path } };
  const slots = await slotsInOthersDirectories({ datastores } as never, machine as never, new AbortController().signal);
  expect([slots, searches]).toEqual([['scsi1', 'scsi2'], 1]);
});

test("a bare name means a file in Steady's directories, and not a VM's disk of that name", () => {
  const paths = ['[a] steady-images/debian.vmdk', '[a] steady-disks/debian.vmdk', '[a] debian/debian.vmdk'];
  expect(paths.map((path) => rules.namesVolume?.('debian', path))).toEqual([true, true, false]);
});
