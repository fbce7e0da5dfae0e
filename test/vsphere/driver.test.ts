// What no configuration can bring about on demand: races with other clients, lost replies, and a guest that refuses.
import { afterAll, expect, test } from 'vitest';
import type { Change } from '../../src/guests/change.ts';
import type { VmRef } from '../../src/guests/observation.ts';
import { allPolicyFields } from '../../src/guests/policy-fields.ts';
import { type Spec, VM } from '../../src/guests/vm/spec.ts';
import { EditConflict, LiveChangeRefused } from '../../src/platforms/driver.ts';
import { HttpsError, type HttpsRequest } from '../../src/platforms/shared/https.ts';
import { createDriver } from '../../src/platforms/vsphere/driver.ts';
import { rules } from '../../src/platforms/vsphere/vm/rules.ts';
import { Client } from '../../src/platforms/vsphere/wire/client.ts';
import { Fault } from '../../src/platforms/vsphere/wire/fault.ts';
import { resolveSettings } from '../../src/platforms/vsphere/wire/settings.ts';
import { blankVm, importedVm } from '../../src/reconcile/baseline.ts';
import { initialValues } from '../../src/reconcile/equivalence.ts';
import { withInitials } from '../../src/schema/field.ts';
import { DirectResource } from '../support/direct.ts';
import { Admin } from './admin.ts';
import { GOLDEN } from './lab.ts';
import { startSimulator } from './server.ts';

const admin = new Admin(await startSimulator());
afterAll(() => admin.close());

const task = { signal: new AbortController().signal, warn: () => {} };
const policy = withInitials(allPolicyFields, {});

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

async function seenVm(driver: ReturnType<typeof driverWith>, name: string, running = false) {
  await admin.makeVm({ ...GOLDEN, name });
  if (running) await admin.task('PowerOnVM_Task', name);
  const seen = await driver.observe((await driver.find(name, task)) as VmRef, task);
  if (!seen) throw new Error(`${name} is gone.`);
  return { seen, stored: importedVm(rules, false, seen).stored };
}

function setting(stored: Spec, values: Partial<Spec['vm']>) {
  const changes = Object.entries(values).map(([key, to]) => ({
    ...VM,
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
  const { seen, stored } = await seenVm(driver, 'raced');
  await expect(driver.update(seen, setting(stored, { cpus: 4, tags: ['a'] }), task)).rejects.toThrow(EditConflict);
  await expect(driver.update(seen, setting(stored, { tags: ['a'] }), task)).rejects.toThrow(EditConflict);
  expect(await admin.view('raced')).toMatchObject({ cpus: 2, description: 'Theirs', tags: [] });
});

test('concurrent refreshes share their reads', async () => {
  const driver = driverWith();
  const names = Array.from({ length: 30 }, (_, at) => `fleet${at}`);
  await Promise.all(names.map((name) => admin.makeVm({ ...GOLDEN, name })));
  const refs = await Promise.all(names.map((name) => driver.find(name, task)));
  await admin.control('DELETE', 'requests');
  const seen = await Promise.all(refs.map((ref) => driver.observe(ref as VmRef, task)));
  expect((await admin.control('GET', 'requests')).RetrievePropertiesEx).toBe(1);
  expect(seen.map((each) => each?.stored.vm.name)).toEqual(names);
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
    const { seen, stored } = await seenVm(driver, name);
    await admin.control('DELETE', 'requests');
    armed = true;
    expect(await driver.observe(seen, task)).toMatchObject({ uuid: seen.uuid, stored: { vm: { cpus: 2 } } });
    await driver.update(seen, setting(stored, { memory: 2 ** 31, tags: ['kept'] }), task);
    expect((await admin.control('GET', 'requests')).Login).toBe(1);
    expect(await admin.view(name)).toMatchObject({ memoryMiB: 2048, tags: ['kept'] });
  },
);

test('a hot-plug that is refused is named, the rest is done, and the VM keeps running', async () => {
  const driver = driverWith();
  const { seen, stored } = await seenVm(driver, 'cold', true);
  const error = await driver
    .update(seen, setting(stored, { cpus: 4, memory: 2 ** 31, description: 'New' }), task)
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
  const { seen, stored } = await seenVm(driver, name, true);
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
  const error = await driver.update(seen, update, task).catch((each) => each);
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
  for await (const checkup of createDriver(client).examine(task)) checkups.push(checkup);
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
  expect(await settle({})).toBe('mine');
});

test.each(['CreateVM_Task', 'CloneVM_Task'])(
  'a VM is found and reported when the reply to %s is lost',
  async (method) => {
    const driver = driverWith(method, async (send) => {
      await send();
      throw new HttpsError('The connection broke.', 'broken', true);
    });
    const { seen } = await seenVm(driver, `source-${method}`);
    const { stored } = blankVm(rules, false);
    const made: VmRef[] = [];
    const creation = {
      desired: { ...stored, vm: { ...stored.vm, name: method } },
      policy,
      created: (vm: VmRef) => void made.push(vm),
    };
    await (method === 'CloneVM_Task' ? driver.clone(seen, creation, task) : driver.create(creation, task));
    const { id, uuid } = (await admin.view(method)) ?? {};
    expect(made).toEqual([{ id, uuid }]);
  },
);

test('a copied disk is deleted again when it cannot be attached', async () => {
  const driver = driverWith('ReconfigVM_Task', () =>
    Promise.reject(new HttpsError('The connection broke.', 'broken', true)),
  );
  const { seen, stored } = await seenVm(driver, 'copier');
  const place = { part: 'disks', slot: 'scsi1' } as const;
  const disk = { ...initialValues(rules, place), 'copy_of.vm': 'debian-template', 'copy_of.slot': 'scsi0' };
  const desired = { ...stored, disks: { ...stored.disks, scsi1: disk } } as Spec;
  const changes: Change[] = [{ ...place, path: ['disks', 'scsi1'], action: 'add', impact: 'none' }];
  const before = Object.keys(await admin.control('GET', 'files'));
  await expect(driver.update(seen, { changes, desired, policy, isNew: false }, task)).rejects.toThrow(
    'The connection broke.',
  );
  expect((await admin.control('GET', 'requests')).CopyVirtualDisk_Task).toBe(1);
  expect(Object.keys(await admin.control('GET', 'files'))).toEqual(before);
});

test('a VM that cannot be parted from a foreign disk is kept, unless force_destroy says otherwise', async () => {
  const broken = () =>
    driverWith('ReconfigVM_Task', () => Promise.reject(new HttpsError('The connection broke.', 'broken', true)));
  const { seen, stored } = await seenVm(broken(), 'stuck');
  const foreign = await admin.attachDisk('stuck', 'scsi1');
  const destruction = { owned: new Set([stored.disks.scsi0.volume]), force: false, stop: async () => {} };
  await expect(broken().destroy(seen, destruction, task)).rejects.toThrow(
    `would delete ${foreign}, which it does not own`,
  );
  expect(await admin.fileExists(foreign)).toBe(true);
  await broken().destroy(seen, { ...destruction, force: true }, task);
  expect(await admin.view('stuck')).toBeUndefined();
});
