import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { expect, vi } from 'vitest';
import { parse } from 'yaml';
import { anyText } from '../../src/platforms/vsphere/wire/data.ts';
import { readSeed } from '../../src/sandbox/storage/seed-iso.ts';
import type { Admin } from './admin.ts';
import { clone, GOLDEN, lab, vm, warnings } from './lab.ts';

const KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f test';
const WAIT = 'agent = true\n wait_for = { address = "ipv4" }';

async function guestinfo(admin: Admin, name: string, key: string) {
  const keys = await admin.extraConfig(name);
  if (keys[`guestinfo.${key}`] === undefined) return undefined;
  expect(keys[`guestinfo.${key}.encoding`]).toBe('gzip+base64');
  return gunzipSync(Buffer.from(keys[`guestinfo.${key}`], 'base64')).toString();
}

/** What the guest itself has, by slot. */
async function guestAddresses(admin: Admin, name: string) {
  const [view, { nics }] = [await admin.view(name), await admin.control('GET', `vms/${name}`)];
  const on = (mac: string): string[] => nics.find((nic: { mac: string }) => nic.mac === mac).addresses;
  const fixed = (mac: string) => on(mac).filter((address) => /^(192\.0\.2|2001:db8:1)/.test(address));
  return Object.fromEntries(
    Object.entries(view?.nics ?? {}).map(([slot, { mac }]) => [slot, fixed(mac).map((each) => each.split('/')[0])]),
  );
}

function nics(addresses: Record<string, number>) {
  const entries = Object.entries(addresses).map(
    ([slot, last]) => `${slot} = { network = "Backend", ipv4 = { address = "192.0.2.${last}/24" } }`,
  );
  return `nics = { ${entries.join(', ')} }`;
}

for (const [way, setting] of [
  ['cloud-init', 'cloud_init = { user = "ops" }'],
  ['customization', 'vsphere = { customize = { os = "linux", domain = "example.com" } }'],
]) {
  lab(`static addresses reach the right NICs by ${way}, and edits replace nothing`, async ({ admin, tf, write }) => {
    const config = (addresses: Record<string, number>, more = '') =>
      write(clone('web', `${WAIT}\n ${setting}\n ${nics(addresses)}\n ${more}`));
    // Edited before its first boot.
    await config({ net0: 99 }, 'power = "off"');
    await tf.applyOnly();
    await config({ net0: 10, net1: 11, net2: 12, net5: 15 });
    await tf.apply();
    const { uuid } = (await admin.view('web')) ?? {};
    expect(await guestAddresses(admin, 'web')).toEqual({
      net0: ['192.0.2.10'],
      net1: ['192.0.2.11'],
      net2: ['192.0.2.12'],
      net5: ['192.0.2.15'],
    });
    expect((await tf.state('steady_cloned_vm.web')).interfaces.net5.ipv4).toEqual(['192.0.2.15']);

    await config({ net0: 10, net2: 12, net5: 15 });
    await tf.apply();
    expect(await admin.powerEvents('web')).toEqual(['on']);

    await config({ net0: 10, net2: 22, net5: 15 });
    expect(warnings(await tf.apply())).toContain('It needs a restart for nics.net2.ipv4.address');
    expect(await guestAddresses(admin, 'web')).toEqual({
      net0: ['192.0.2.10'],
      net2: ['192.0.2.22'],
      net5: ['192.0.2.15'],
    });
    expect(await admin.view('web')).toMatchObject({ uuid });
    expect(await admin.powerEvents('web')).toEqual(['on', 'off', 'on']);
  });
}

lab(
  'seeds go through guestinfo: edited live, deferred, renewed for a clone, and removed',
  async ({ admin, tf, write }) => {
    const ignition = '{"ignition":{"version":"3.4.0"}}';
    const others =
      vm(
        'base',
        `template = true\n cloud_init = { user = "ops", ssh_keys = ["${KEY}"] }\n nics = { net0 = { network = "Backend" } }`,
      ) +
      clone('heir', '', 'vm = steady_vm.base.id') +
      vm('core', `ignition = ${JSON.stringify(ignition)}`);
    const app = (body: string) => write(others + vm('app', body));
    await app(
      `${nics({ net0: 10 })}\n disks = { ide2 = { cloud_init = true } }\n cloud_init = { user_data = "#cloud-config\\r\\nruncmd: [one]" }`,
    );
    await tf.apply();
    expect(await guestinfo(admin, 'app', 'userdata')).toBe('#cloud-config\nruncmd: [one]\n');
    expect(await guestinfo(admin, 'core', 'ignition.config.data')).toBe(`${ignition}\n`);
    expect(parse((await guestinfo(admin, 'heir', 'userdata')) ?? '')).toMatchObject({
      hostname: 'heir',
      user: { name: 'ops' },
      ssh_authorized_keys: [KEY],
    });
    expect(parse((await guestinfo(admin, 'heir', 'metadata')) ?? '')['instance-id']).toContain(
      (await admin.view('heir'))?.uuid,
    );

    await app(
      `${nics({ net0: 20 })}\n restart = "defer"\n cloud_init = { user_data = "#cloud-config\\nruncmd: [two]" }`,
    );
    await tf.apply();
    expect(await guestinfo(admin, 'app', 'userdata')).toContain('two');
    expect((await tf.state('steady_vm.app')).pending_restart).toEqual(['cloud_init', 'nics.net0.ipv4.address']);
    expect(await admin.powerEvents('app')).toEqual(['on']);
    await admin.task('PowerOffVM_Task', 'app');
    await admin.task('PowerOnVM_Task', 'app');
    await expect
      .poll(() => guestAddresses(admin, 'app').catch(() => ({})), { timeout: 30_000 })
      .toEqual({ net0: ['192.0.2.20'] });

    await app('');
    await tf.apply();
    expect(
      Object.keys(await admin.extraConfig('app')).filter((key) => /^guestinfo\.(meta|user|vendor)data/.test(key)),
    ).toEqual([]);
  },
);

lab("wait_for.cloud_init returns the guest's own report", async ({ admin, tf, write }) => {
  const waiting = 'cloud_init = { vendor_data = "#cloud-config\\n{}" }\n wait_for = { cloud_init = true }';
  await write(clone('bare', 'wait_for = { cloud_init = true }'));
  expect(await tf.planError()).toMatch(/wait_for\.cloud_init.*Declare or edit cloud_init/s);

  await write(clone('good', waiting) + clone('bad', waiting));
  const failure = tf.applyError();
  for (const [name, report] of Object.entries({ good: 'done', bad: 'error' })) {
    await vi.waitUntil(async () => (await admin.view(name))?.running, { timeout: 120_000, interval: 200 });
    await admin.setExtraConfig(name, 'guestinfo.steady.cloud-init', report);
  }
  expect(await failure).toMatch(/VM "bad".*cloud-init failed/s);
  expect((await tf.instance('steady_cloned_vm.good')).status).toBeUndefined();
  const parts = (await guestinfo(admin, 'good', 'vendordata'))
    ?.match(/^[\w+/]{16,}=*$/gm)
    ?.map((part) => Buffer.from(part, 'base64').toString());
  expect(parts).toEqual([expect.stringContaining('info-set guestinfo.steady.cloud-init'), '#cloud-config\n{}\n']);
});

lab('Windows joins a domain, with passwords that reach neither state, plan nor log', async ({ admin, tf, write }) => {
  await admin.makeTemplate(GOLDEN, { guestId: 'windows2019srv_64Guest' });
  const config = (last: number, customize: string) =>
    write(
      `variable "secret" {\n type = string\n ephemeral = true\n}\n${clone('win', `${WAIT}\n ${nics({ net0: last })}\n vsphere = { customize = { os = "windows", ${customize} } }`, 'vm = "golden"')}`,
    );
  tf.env.TF_VAR_secret = 'Tr0ub4dor<&>';
  await config(10, 'join_domain = "corp.example.com", hostname = "a-name-that-is-too-long"');
  expect(await tf.planError()).toMatch(
    /up to 15 characters.*needs an account.*needs a password|needs a password.*needs an account.*up to 15/s,
  );

  const joining = `join_domain = "corp.example.com", domain_user = "joiner", domain_password_wo = var.secret,
    admin_password_wo = var.secret, run_once = ["echo hello"], dns_servers = ["192.0.2.53"]`;
  await config(10, joining);
  Object.assign(tf.env, { TF_LOG: 'TRACE', TF_LOG_PATH: join(tf.dir, 'trace.log') });
  await tf.plan();
  await tf.applyPlan();
  const { identity, nicSettingMap } = (await admin.control('GET', 'vms/win')).customization;
  expect(identity.identification).toMatchObject({
    joinDomain: 'corp.example.com',
    domainAdminPassword: { value: 'Tr0ub4dor<&>' },
  });
  expect(identity).toMatchObject({
    guiUnattended: { password: { value: 'Tr0ub4dor<&>' } },
    userData: { computerName: { name: 'win' } },
  });
  expect(nicSettingMap[0].adapter).toMatchObject({ subnetMask: '255.255.255.0', dnsServerList: ['192.0.2.53'] });
  const shown = (await tf.run('show', '-json', 'saved.tfplan')).stdout;
  const files = await Promise.all(
    ['trace.log', 'terraform.tfstate'].map((file) => readFile(join(tf.dir, file), 'utf8')),
  );
  const { variables, ...plan } = JSON.parse(shown);
  for (const text of [...files, JSON.stringify(plan), JSON.stringify(await admin.config('win'))])
    expect(text).not.toContain('Tr0ub4dor');

  delete tf.env.TF_LOG;
  await config(20, joining);
  expect(warnings(await tf.plan())).toContain('do not reach the guest');
  await tf.applyPlan();
  expect((await admin.control('GET', 'requests')).CustomizeVM_Task).toBe(1);
  expect(await admin.powerEvents('win')).toEqual(['on']);
});

lab(
  'links that a pending customization holds down are no drift, and are up for the next one',
  async ({ admin, tf, write }) => {
    const config = (last: number) =>
      write(
        clone(
          'web',
          `power = "off"
        vsphere = { customize = { os = "linux" } }
        nics = {
          net0 = { connected = true, ipv4 = { address = "192.0.2.${last}/24" } }
          net1 = { connected = false, network = "Backend" }
        }`,
        ),
      );
    const cards = () => admin.devices('web', /Vmxnet3$/);
    await config(10);
    await tf.applyOnly();
    // vCenter does this as it stores the customization. The simulator does not.
    const [card] = await cards();
    const device = { ...card, connectable: { ...card.connectable, startConnected: false } };
    await admin.reconfigure('web', { deviceChange: { operation: 'edit', device } });
    expect((await tf.plan()).empty).toBe(true);

    await config(20);
    await tf.apply();
    expect((await cards()).map(({ connectable }) => connectable.startConnected)).toEqual(['true', 'false']);
  },
);

lab(
  'domain_ou fails the plan on a vCenter that does not know it',
  async ({ admin, tf, write }) => {
    await admin.makeTemplate(GOLDEN, { guestId: 'windows2019srv_64Guest' });
    const joining = 'join_domain = "example.com", domain_user = "a", domain_password = "b", domain_ou = "OU=Web"';
    await write(clone('win', `vsphere = { customize = { os = "windows", ${joining} } }`, 'vm = "golden"'));
    expect(await tf.planError()).toMatch(/domain_ou.*needs vCenter 8\.0 U2/s);
  },
  { flags: ['--vsphere', '7'] },
);

/** The seeds in the VM's drives, from the datastore. */
async function cds(admin: Admin, name: string) {
  const paths = (await admin.devices(name, /Cdrom/)).map(({ backing }) => backing.fileName);
  return Promise.all(paths.map(async (path) => ({ path, files: readSeed(await admin.download(path)) })));
}

lab('a guest without tools gets its seed on a CD too, which moves and goes with it', async ({ admin, tf, write }) => {
  const config = (user: string, storage: string) =>
    write(
      vm('app', `cloud_init = { user = "${user}" }\n disks = { scsi0 = { size = "8MiB", storage = "${storage}" } }`) +
        vm('win', 'os = "windows"\n cloud_init = { password = "hush" }') +
        vm('plain', 'cloud_init = {}\n vsphere = { seed_medium = "guestinfo" }'),
    );
  const [here, there] = admin.server.storages;
  await config('ops', here);
  await tf.applyOnly();
  const [first] = await cds(admin, 'app');
  expect(first.files['user-data']).toBe(await guestinfo(admin, 'app', 'userdata'));
  expect((await cds(admin, 'win'))[0].files['openstack/latest/meta_data.json']).toContain('"admin_pass":"hush"');
  expect(await cds(admin, 'plain')).toEqual([]);

  await config('dev', here);
  await tf.applyOnly();
  const [second] = await cds(admin, 'app');
  await config('dev', there);
  await tf.apply();
  const [moved, ...others] = await cds(admin, 'app');
  expect([moved.files, moved.path.startsWith(`[${there}]`), others]).toEqual([second.files, true, []]);
  expect(parse(moved.files['user-data']).user.name).toBe('dev');
  expect(await admin.powerEvents('app')).toEqual(['on']);
  await tf.destroy();
  for (const { path } of [first, second, moved]) expect(await admin.fileExists(path)).toBe(false);
});

lab(
  "a template's vApp properties do not hide the seed, and its secrets stay out of state",
  async ({ admin, tf, write }) => {
    await admin.makeVm(GOLDEN);
    await admin.reconfigure('golden', {
      extraConfig: ['guestinfo.role', 'guestinfo.combustion.script', 'RemoteDisplay.vnc.password'].map((key) => ({
        key,
        value: anyText('hush'),
      })),
      vAppConfig: {
        property: { operation: 'add', info: { key: 1, id: 'user-data' } },
        ovfEnvironmentTransport: 'com.vmware.guestInfo',
      },
    });
    const config = (keys: string) =>
      write(
        clone(
          'web',
          `cloud_init = { user = "ops" }\n vsphere = { seed_medium = "guestinfo", extra_config = { ${keys} } }`,
          'vm = "golden"',
        ),
      );
    await config('"guestinfo.role" = "web"');
    expect(warnings(await tf.plan())).toContain('vApp properties');
    await tf.applyPlan();
    expect([(await admin.config('web')).vAppConfig, (await admin.config('golden')).vAppConfig]).toEqual([
      undefined,
      expect.anything(),
    ]);
    expect((await admin.extraConfig('web'))['guestinfo.role']).toBe('web');

    const instance = await tf.instance('steady_cloned_vm.web');
    const stored = JSON.stringify(instance.attributes) + atob(instance.private);
    const everything =
      stored + (stored.match(/[A-Za-z0-9+/]{40,}/g) ?? []).map((run) => Buffer.from(run, 'base64')).join();
    expect(everything).toContain('guestinfo.combustion.script');
    for (const trace of ['hush', createHash('sha256').update('hush').digest('hex')])
      expect(everything).not.toContain(trace);
    await config('');
    await tf.apply();
    expect((await admin.extraConfig('web'))['guestinfo.role']).toBe('hush');
  },
);
