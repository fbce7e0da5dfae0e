// What no configuration can bring about on demand: races with other clients, lost replies, and a guest that refuses.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import type { Change } from '../../src/guests/change.ts';
import type { GuestRef } from '../../src/guests/observation.ts';
import { inheritanceFields, policyFields } from '../../src/guests/policy-fields.ts';
import { SELF } from '../../src/guests/spec.ts';
import type { VmSpec } from '../../src/guests/vm/spec.ts';
import { buildIso } from '../../src/media/seed/iso.ts';
import { EditConflict, LiveChangeRefused } from '../../src/platforms/driver.ts';
import type { HttpsRequest } from '../../src/platforms/shared/https.ts';
import { HttpsError } from '../../src/platforms/shared/https-error.ts';
import { createDriver } from '../../src/platforms/vsphere/driver.ts';
import { rules } from '../../src/platforms/vsphere/vm/rules.ts';
import { Client } from '../../src/platforms/vsphere/wire/client.ts';
import { Fault } from '../../src/platforms/vsphere/wire/fault.ts';
import { resolveSettings } from '../../src/platforms/vsphere/wire/settings.ts';
import { blankGuest, importedGuest } from '../../src/reconcile/baseline.ts';
import { initialValues } from '../../src/reconcile/equivalence.ts';
import { withInitials } from '../../src/schema/field.ts';
import { DirectResource } from '../support/direct.ts';
import { scratchFolder } from '../support/process.ts';
import { Admin } from './admin.ts';
import { GOLDEN } from './lab.ts';
import { startSimulator } from './server.ts';

const admin = new Admin(await startSimulator());
afterAll(() => admin.close());

const task = { signal: new AbortController().signal, warn: () => {}, log: () => {} };
const policy = withInitials({ ...policyFields, ...inheritanceFields }, {});

/** `meddle` runs in place of the first call of `method`, and may pass it on. */
function driverWith(method = '', meddle?: (send: () => Promise<unknown>) => Promise<unknown>, isArmed = () => true) {
  const client = new Client(resolveSettings({ ...admin.server, storage: 'LocalDS_0' }, {}), () => {});
  const request = client.https.request.bind(client.https);
  let pending = meddle;
  Object.assign(client.https, {
    request(options: HttpsRequest) {
      const once = isArmed() && String(options.body).includes(`<${method} `) ? pending : undefined;
      if (once) pending = undefined;
      return once ? once(() => request(options)) : request(options);
    },
  });
  return createDriver(client);
}

async function observedVm(driver: ReturnType<typeof driverWith>, name: string, running = false) {
  await admin.makeVm({ ...GOLDEN, name });
  if (running) await admin.task('PowerOnVM_Task', name);
  const observed = await driver.vms.observe((await driver.vms.find(name, task)) as GuestRef, task);
  if (!observed) throw new Error(`${name} is gone.`);
  return { observed, stored: importedGuest(rules, false, observed).stored };
}

function setting(stored: VmSpec, values: Partial<VmSpec['vm']>) {
  const changes = Object.entries(values).map(([key, to]) => ({
    ...SELF,
    path: [key],
    action: 'set',
    key,
    from: '',
    to,
    impact: 'live',
  }));
  return {
    changes: changes as Change[],
    desired: { ...stored, vm: { ...stored.vm, cpu_sockets: 0, ...values } },
    policy,
    isNew: false,
  };
}

test("an edit that crosses another's is refused by changeVersion, and writes nothing", async () => {
  const driver = driverWith('ReconfigVM_Task', async (send) => {
    await admin.reconfigure('raced', { annotation: 'Theirs' });
    return send();
  });
  const { observed, stored } = await observedVm(driver, 'raced');
  await expect(driver.vms.write(observed, setting(stored, { cpus: 4, tags: ['a'] }), task)).rejects.toThrow(
    EditConflict,
  );
  await expect(driver.vms.write(observed, setting(stored, { tags: ['a'] }), task)).rejects.toThrow(EditConflict);
  expect(await admin.view('raced')).toMatchObject({ cpus: 2, description: 'Theirs', tags: [] });
});

test('concurrent refreshes share their reads', async () => {
  const driver = driverWith();
  const names = Array.from({ length: 30 }, (_, at) => `fleet${at}`);
  await Promise.all(names.map((name) => admin.makeVm({ ...GOLDEN, name })));
  const refs = await Promise.all(names.map((name) => driver.vms.find(name, task)));
  await admin.control('DELETE', 'requests');
  const observed = await Promise.all(refs.map((ref) => driver.vms.observe(ref as GuestRef, task)));
  expect((await admin.control('GET', 'requests')).RetrievePropertiesEx).toBe(1);
  expect(observed.map((each) => each?.stored.vm.name)).toEqual(names);
});

test.each(['RetrievePropertiesEx', 'ReconfigVM_Task'])(
  'a session that expires before %s is renewed',
  async (method) => {
    let armed = false;
    const driver = driverWith(
      method,
      async (send) => {
        await admin.control('POST', 'sessions/expire');
        return send();
      },
      () => armed,
    );
    const name = `expiry-${method}`;
    const { observed, stored } = await observedVm(driver, name);
    await admin.control('DELETE', 'requests');
    armed = true;
    expect(await driver.vms.observe(observed, task)).toMatchObject({
      uuid: observed.uuid,
      stored: { vm: { cpus: 2 } },
    });
    await driver.vms.write(observed, setting(stored, { memory: 2 ** 31, tags: ['kept'] }), task);
    expect((await admin.control('GET', 'requests')).Login).toBe(1);
    expect(await admin.view(name)).toMatchObject({ memoryMiB: 2048, tags: ['kept'] });
  },
);

test('a hot-plug that is refused is named, the rest is done, and the VM keeps running', async () => {
  const driver = driverWith();
  const { observed, stored } = await observedVm(driver, 'cold', true);
  const error = await driver.vms
    .write(observed, setting(stored, { cpus: 4, memory: 2 ** 31, description: 'New' }), task)
    .catch((each) => each);
  expect(error).toBeInstanceOf(LiveChangeRefused);
  expect(error.paths).toEqual([['cpus'], ['memory']]);
  expect(await admin.view('cold')).toMatchObject({ cpus: 2, memoryMiB: 1024, description: 'New' });
  expect(await admin.powerEvents('cold')).toEqual(['on']);
});

test.each([
  ['unplug', 'msg.vigor.hotRemoveStillExists', 'Das Gastbetriebssystem hat nicht geantwortet.', [['nics', 'net0']]],
  ['plug', '', 'The hot-plug operation failed.', [['nics', 'net0']]],
  ['unrelated', 'msg.snapshot.added', 'The file is locked.', undefined],
])('a GenericVmConfigFault counts as a refusal only if it is about hot plug: %s', async (name, key, message, paths) => {
  const fault = new Fault('it', { $type: 'GenericVmConfigFault', faultMessage: [{ key, message }] }, message);
  const driver = driverWith('ReconfigVM_Task', () => Promise.reject(fault));
  const { observed, stored } = await observedVm(driver, name, true);
  const { changes, desired } = setting(stored, { description: 'New' });
  changes.unshift({
    part: 'nics',
    slot: 'net0',
    path: ['nics', 'net0'],
    action: 'remove',
    deletes: false,
    impact: 'live',
  });
  const update = { changes, desired: { ...desired, nics: {} }, policy, isNew: false };
  const error = await driver.vms.write(observed, update, task).catch((each) => each);
  expect([error.message, error.paths]).toEqual([expect.stringContaining(message), paths]);
  expect(await admin.view(name)).toMatchObject({ description: paths ? 'New' : '', nics: { net0: {} } });
});

test.each([
  ['6.7.3', 'failed'],
  ['7.0.0.0', 'ok'],
])('the doctor finds API %s %s', async (version, status) => {
  const client = new Client(resolveSettings(admin.server, {}), () => {});
  const login = client.session.login.bind(client.session);
  client.session.login = async (signal) => ({ ...(await login(signal)), version });
  const checkups = [];
  for await (const checkup of createDriver(client).doctor(task)) checkups.push(checkup);
  expect(checkups.find(({ topic }) => topic === 'Version')?.status).toBe(status);
});

test("another tool's first-boot data stays out of state, and the key can still be declared", async () => {
  const keys = ['userdata', 'vendordata', 'metadata', 'ignition.config.data'].map((key) => `guestinfo.${key}`);
  await admin.makeVm({ ...GOLDEN, name: 'seeded' });
  for (const key of keys) await admin.setExtraConfig('seeded', key, 's3cret');
  const { server, user, password, fingerprint } = admin.server;
  const vm = new DirectResource({ vsphere: { server, user, password, fingerprint } }, 'steady_cloned_vm');
  const settle = async (extra_config: object) => {
    const inputs = { name: 'heir', power: 'off', clone: { vm: 'seeded' }, vsphere: { extra_config } };
    expect(await vm.apply(await vm.plan(inputs), inputs)).toEqual([]);
    expect(await vm.plan(inputs)).toMatchObject({ action: 'none', errors: [] });
    expect(JSON.stringify(vm.instance)).not.toContain('s3cret');
    return (await admin.extraConfig('heir'))['guestinfo.userdata'];
  };
  expect(await settle({})).toBe('s3cret');
  expect(await settle({ 'guestinfo.userdata': 'mine' })).toBe('mine');
  await admin.setExtraConfig('heir', 'guestinfo.userdata', 's3cret again');
  expect(await settle({ 'guestinfo.userdata': 'mine' })).toBe('mine');
  expect(await settle({})).toBe('s3cret again');
});

test.each(['CreateVM_Task', 'CloneVM_Task'])(
  'a VM is found and reported when the reply to %s is lost',
  async (method) => {
    const driver = driverWith(method, async (send) => {
      await send();
      throw new HttpsError('The connection broke.', 'broken', true);
    });
    const { observed } = await observedVm(driver, `source-${method}`);
    const { stored } = blankGuest(rules, false);
    const made: GuestRef[] = [];
    const creation = {
      desired: { ...stored, vm: { ...stored.vm, name: method } },
      policy,
      created: (vm: GuestRef) => void made.push(vm),
    };
    await (method === 'CloneVM_Task' ? driver.vms.clone(observed, creation, task) : driver.vms.create(creation, task));
    const { id, uuid } = (await admin.view(method)) ?? {};
    expect(made).toEqual([{ id, uuid }]);
  },
);

const broken = () => Promise.reject(new HttpsError('The connection broke.', 'broken', true));
const forbidden = () => Promise.reject(new Fault('it', { $type: 'NoPermission' }, 'Permission denied.'));
const files = async () =>
  Object.keys(await admin.control('GET', 'files')).filter((file) => !file.endsWith('-flat.vmdk'));

test.each([
  ['MoveVirtualDisk_Task', ['scrap']],
  ['ReconfigVM_Task', []],
])(
  'a copy that fails at %s is reported and left, and is scrap only if it cannot have been used',
  async (method, roles) => {
    const driver = driverWith(method, broken);
    const { observed, stored } = await observedVm(driver, `copier-${method}`);
    const place = { part: 'disks', slot: 'scsi1' } as const;
    const disk = { ...initialValues(rules, place), 'copy_of.vm': 'debian-template', 'copy_of.slot': 'scsi0' };
    const desired = { ...stored, disks: { ...stored.disks, scsi1: disk } } as VmSpec;
    const changes: Change[] = [{ ...place, path: ['disks', 'scsi1'], action: 'add', impact: 'none' }];
    const before = await files();
    const reported: string[] = [];
    const changeSet = { changes, desired, policy, isNew: false, making: ({ id }) => reported.push(id) };
    await expect(driver.vms.write(observed, changeSet, task)).rejects.toThrow('The connection broke.');
    const [left, ...others] = (await files()).filter((file) => !before.includes(file));
    expect([reported.includes(left), others]).toEqual([true, []]);
    const held = await driver.vms.holdings(observed, 'all', task);
    expect(held.filter(({ id }) => id === left).map(({ role }) => role)).toEqual(roles);
  },
);

test('a write that removes a disk leaves its file', async () => {
  const driver = driverWith();
  const { observed, stored } = await observedVm(driver, 'parting');
  const changes = [
    { part: 'disks', slot: 'scsi0', path: ['disks', 'scsi0'], action: 'remove', deletes: true, impact: 'none' },
  ];
  await driver.vms.write(observed, { changes, desired: { ...stored, disks: {} }, policy, isNew: false }, task);
  expect((await admin.view('parting')).disks).toEqual({});
  expect(await admin.fileExists(stored.disks.scsi0.volume)).toBe(true);
});

test('a VM that cannot be parted from a foreign disk is kept', async () => {
  const driver = driverWith('ReconfigVM_Task', broken);
  const { observed, stored } = await observedVm(driver, 'stuck');
  const foreign = await admin.attachDisk('stuck', 'scsi1');
  const own = stored.disks.scsi0.volume;
  await expect(driver.vms.destroy(observed, [{ id: own }], task)).rejects.toThrow(
    `would delete ${foreign}, which it does not own`,
  );
  expect(Object.values((await admin.view('stuck')).disks).map(({ volume }) => volume)).toEqual([own, foreign]);
});

test('of two runs that make one disk, the second fails and has nothing to clean up', async () => {
  const request = { name: 'contested', size: 2 ** 20 };
  let first: { id: string; mark: object };
  const second = driverWith('CreateVirtualDisk_Task', async (send) => {
    first = await driverWith().objects.disks.create(request, () => {}, task);
    return send();
  });
  const reported = [];
  const error = await second.objects.disks
    .create(request, (volume) => reported.push(volume), task)
    .catch((each) => each);
  expect([error.problems, reported]).toMatchObject([[{ path: ['name'], takenBy: first.id }], []]);
  expect(await second.volumes.identify(first, task)).toEqual(first.mark);
});

test('of two runs that upload one ISO, the second fails and reports only its own file', async () => {
  const path = '[LocalDS_0] steady-images/contested.iso';
  const folder = await scratchFolder();
  const request = async (content: string) => {
    await writeFile(join(folder, content), buildIso('a', { readme: content }));
    return { name: 'contested.iso', source: { file: join(folder, content) } };
  };
  let first: object;
  const second = driverWith('MoveDatastoreFile_Task', async (send) => {
    await driverWith().objects.images.create(await request('first'), () => {}, task);
    first = (await admin.control('GET', 'files'))[path];
    return send();
  });
  const reported = [];
  await expect(
    second.objects.images.create(await request('second'), ({ id }) => reported.push(id), task),
  ).rejects.toThrow('exists already');
  expect(reported).toEqual([expect.stringMatching(/\.part$/)]);
  expect((await admin.control('GET', 'files'))[path]).toEqual(first);
});

test('a survey has disks, bases and what snapshots hold, in as many requests for many VMs as for few', async () => {
  const driver = driverWith();
  const { stored } = await observedVm(driver, 'surveyed');
  const { volume } = stored.disks.scsi0;
  const snapshot = await admin.snapshot('surveyed', 'then');
  const { vmFolder } = await admin.client.inventory.tree(task.signal);
  const spec = { location: { diskMoveType: 'createNewChildDiskBacking' }, template: false, powerOn: false, snapshot };
  const link = (name: string) => admin.task('CloneVM_Task', 'surveyed', { folder: vmFolder.ref, name, spec });
  const survey = async () => {
    await admin.control('DELETE', 'requests');
    return [await driver.volumes.survey(task), await admin.control('GET', 'requests')];
  };
  await link('link');
  await survey();
  const [{ uses, unread, blindSpot }, few] = await survey();
  expect([unread, blindSpot]).toEqual([[], undefined]);
  expect(
    uses
      .filter((use) => use.volume.id === volume)
      .map(({ user, as, at }) => `${user.name} ${as} ${at}`)
      .sort(),
  ).toEqual(['link base scsi0', 'surveyed disk scsi0', 'surveyed snapshot then']);
  for (let at = 0; at < 6; at++) await link(`link${at}`).then(() => admin.snapshot(`link${at}`, 'own'));
  expect((await survey())[1]).toEqual(few);
});

const withoutPrivileges = () =>
  driverWith('HasPrivilegeOnEntities', async (send) => {
    const reply = await send();
    return { ...reply, body: Buffer.from(String(reply.body).replaceAll('<isGranted>true', '<isGranted>false')) };
  });

test('a survey says so if the user may not read the VM folder', async () => {
  expect((await withoutPrivileges().volumes.survey(task)).blindSpot).toMatch(/cannot see every VM.*Read-only/);
});

test('a disk that the user could detach but not delete is refused beforehand', async () => {
  const driver = withoutPrivileges();
  const { observed, stored } = await observedVm(driver, 'unprivileged');
  const differences = [{ part: 'disks', slot: 'scsi0', path: ['disks', 'scsi0'], action: 'remove', deletes: true }];
  expect(
    await driver.vms.preflight(
      { guest: observed, differences, desired: { ...stored, disks: {} }, policy, rebuilt: [], sealed: [] },
      task,
    ),
  ).toEqual([{ path: ['disks', 'scsi0'], message: expect.stringContaining('Datastore.FileManagement on LocalDS_0') }]);
});

test("without the privilege for custom attributes, a running VM's disk is disowned in its notes", async () => {
  const driver = driverWith('SetField', forbidden);
  const { observed, stored } = await observedVm(driver, 'lender', true);
  const [use] = await driver.volumes.usesBy(observed.id, task);
  await driver.volumes.disown(use, task);
  await driver.vms.write(await driver.vms.observe(observed, task), setting(stored, { description: 'New' }), task);
  expect(await driver.vms.observe(observed, task)).toMatchObject({
    borrowed: ['scsi0'],
    stored: { vm: { description: 'New' } },
  });
  expect((await admin.view('lender')).description).toMatch(/^New\n\n\[steady .*borrowed=/);
  expect(await admin.powerEvents('lender')).toEqual(['on']);
});
