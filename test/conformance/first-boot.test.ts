// When a guest gets a new seed, and what that keeps. Each seed is read from the platform.

import { expect } from 'vitest';
import { parse } from 'yaml';
import type { Seeds } from '../support/seeds.ts';
import { platform } from './platform.ts';
import { direct, view } from './scenario.ts';

const { seeds }: { seeds: Seeds } = await import(`../${platform.name}/seeds.ts`);
const [A, B] = [
  'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl a',
  'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAfuCHKVTjquxvt6CM6tdG4SLp1Btn/nOeHHE5UOzRdf b',
];
const IDLE = { memory: '128MiB', force_shutdown: true, timeouts: { shutdown: '1s' } };
const nic = (address?: string) => ({ net0: { network: platform.networks[0], ...(address && { ipv4: { address } }) } });
const cloudConfig = (word: string) => `#cloud-config\nruncmd: [${word}]\n`;
/** Its API gives no file back. */
const cannotRead = platform.name === 'proxmox';

async function seedOf(name: string) {
  const all = await seeds.of(name);
  expect(all, `the seeds of ${name}`).toHaveLength(1);
  return all[0];
}

const idOf = async (name: string) => parse((await seedOf(name))['meta-data'])['instance-id'];

/** With the parts of a MIME message decoded. */
function vendorText(files: Record<string, string>) {
  return (files['vendor-data'] ?? '').replace(/^[\w+/]{16,}=*$/gm, (part) => String(Buffer.from(part, 'base64')));
}

direct('a seed changes only when its meaning does', async (s) => {
  const [vm, name, renamed] = [s.resource(), s.name('steady'), s.name('renamed')];
  const inputs = (cloudInit: object, more = {}) => ({ name, ...IDLE, nics: nic(), cloud_init: cloudInit, ...more });
  await vm.settle(inputs({ user: 'ops', ssh_keys: [A, B] }));
  const [first, { boot }] = [await seedOf(name), await view(name)];
  expect(first['network-config'] ?? 'dhcp').toContain('dhcp');

  for (const same of [
    inputs({ user: 'ops', ssh_keys: [B, A] }),
    inputs({ user: 'ops', ssh_keys: [`${B}\r\n${A}\r\n`] }, { nics: nic('dhcp') }),
    inputs({ user: 'ops', ssh_keys: [A, B], hostname: name }, { description: 'Edited' }),
  ]) {
    expect((await vm.settle(same)).warnings).toEqual([]);
    expect([await seedOf(name), (await view(name)).boot, vm.state.pending_restart]).toEqual([first, boot, []]);
  }

  const plan = await vm.settle(inputs({ user: 'ops', ssh_keys: [A, B] }, { name: renamed }));
  expect(plan.warnings.join()).toContain('will be reseeded');
  expect(parse((await seedOf(renamed))['user-data']).hostname).toBe(renamed);
});

direct('a reseed is announced and keeps the host keys, which a clone does not', async (s) => {
  const [vm, clone, name, heir] = [s.resource(), s.resource('steady_cloned_vm'), s.name('keys'), s.name('heir')];
  const inputs = (keys: string[], more = {}) => ({
    ...{ name, ...IDLE, ...more },
    cloud_init: { ssh_keys: keys, vendor_data: cloudConfig('vendor') },
  });
  await vm.settle(inputs([A]));
  const [ids, { boot }] = [[await idOf(name)], await view(name)];
  expect(vendorText(await seedOf(name))).not.toContain('ssh_deletekeys');

  for (const keys of [[A, B], [A], [A, B]]) {
    const plan = await vm.settle(inputs(keys));
    expect(plan.warnings.join()).toMatch(/cloud-init runs again at its next boot.*host keys stay/);
    expect(plan.planned.pending_restart).toEqual(['cloud_init']);
    ids.push(await idOf(name));
  }
  // cloud-init skips an instance id that it has ever seen.
  expect(new Set(ids).size).toBe(4);
  expect(vendorText(await seedOf(name))).toMatch(/ssh_deletekeys: false.*runcmd: \[vendor\]/s);
  expect((await view(name)).boot).toBe(boot);
  await platform.outside.powerOff(name);
  await platform.outside.powerOn(name);
  await vm.refresh();
  expect(vm.state.pending_restart).toEqual([]);

  await vm.settle(inputs([A, B], { power: 'off' }));
  const moved = await vm.settle(inputs([A, B], { power: 'off', disks: { sata2: { cloud_init: true } } }));
  expect([moved.warnings, await idOf(name)]).toEqual([[], ids.at(-1)]);
  const cloned = { name: heir, clone: { vm: name }, power: 'off', cloud_init: { user: 'dev' } };
  if (cannotRead) {
    expect(await clone.planError(cloned)).toMatch(/cloud_init.vendor_data.*would lose it/);
    Object.assign(cloned.cloud_init, { vendor_data: cloudConfig('vendor') });
  }
  await clone.settle(cloned);
  // Before its first boot, its disk still has the source's keys.
  await clone.settle({ ...cloned, cloud_init: { ...cloned.cloud_init, user: 'ops' } });
  const inherited = await seedOf(heir);
  expect(vendorText(inherited)).toBe(cloudConfig('vendor'));
  expect(parse(inherited['user-data'])).toMatchObject({ hostname: heir, ssh_authorized_keys: [A, B] });
  expect(ids).not.toContain(await idOf(heir));
});

direct('a clone that declares nothing is a new instance, with the password of its source', async (s) => {
  const [vm, clone, name, heir] = [s.resource(), s.resource('steady_cloned_vm'), s.name('base'), s.name('heir')];
  await vm.settle({ name, power: 'off', cloud_init: { password: '$6$salt$hash', hostname: 'base' } });
  await clone.settle({ name: heir, power: 'off', clone: { vm: name } });
  expect(await idOf(heir)).not.toBe(await idOf(name));
  await clone.settle({ name: heir, power: 'off', clone: { vm: name }, cloud_init: { hostname: 'other' } });
  expect(parse((await seedOf(heir))['user-data'])).toMatchObject({ hostname: 'other', password: '$6$salt$hash' });
});

direct('a write-only value is sent only at creation and under a new secrets_version', async (s) => {
  const [raw, account, name, other] = [s.resource(), s.resource(), s.name('raw'), s.name('account')];
  const inputs = (word: string, domain: string, secrets_version = '1') => ({
    ...{ name, power: 'off', secrets_version, nics: nic() },
    cloud_init: { user_data_wo: cloudConfig(word), dns_domain: domain },
  });
  await raw.settle(inputs('saved', 'a.example'));
  if (cannotRead) {
    expect(await raw.planError(inputs('unsaved', 'b.example'))).toMatch(/user_data_wo.*Change secrets_version/);
  } else {
    await raw.settle(inputs('unsaved', 'b.example'));
    expect((await seedOf(name))['network-config']).toContain('b.example');
  }
  expect((await seedOf(name))['user-data']).toBe(cloudConfig('saved'));
  await raw.settle(inputs('next', 'b.example', '2'));
  expect((await seedOf(name))['user-data']).toBe(cloudConfig('next'));

  const login = (password_wo: string, keys: string[]) => ({
    name: other,
    power: 'off',
    cloud_init: { password_wo, ssh_keys: keys, hostname: 'h' },
  });
  await account.settle(login('$6$salt$saved', [A]));
  await account.settle(login('$6$salt$unsaved', [A, B]));
  expect(parse((await seedOf(other))['user-data'])).toMatchObject({
    password: '$6$salt$saved',
    ssh_authorized_keys: [A, B],
  });
});

direct("another tool's seed is taken over, and an edit keeps what it does not mention", async (s) => {
  const [vm, name] = [s.resource(), s.name('adopted')];
  await platform.data.makeVm(name);
  await platform.outside.addNic(name);
  await seeds.giveForeign(name, {
    'user-data': cloudConfig('theirs'),
    'vendor-data': '#!/bin/sh\ntrue\n',
    'meta-data': 'instance-id: theirs\nlocal-hostname: their-name\nrole: db\n',
    'network-config':
      'version: 2\nethernets:\n  eth0: {addresses: [192.0.2.1/24], nameservers: {addresses: [192.0.2.53]}}\n',
  });
  const found = await view(name);
  await vm.import(name);
  const inputs = (address: string) => ({ name, power: 'off', nics: nic(address) });
  if (cannotRead) {
    await vm.settle(inputs('192.0.2.1/24'));
    expect((await view(name)).definition).toContain('cicustom: user=');
    expect(await vm.planError({ ...inputs('192.0.2.2/24'), cloud_init: { hostname: 'h' } })).toMatch(
      /user_data.*would lose it/,
    );
    expect(await vm.planError({ ...inputs('192.0.2.2/24'), cloud_init: { user: 'ops' } })).toMatch(
      /would not reach the guest/,
    );
    return;
  }
  await vm.settle(inputs('192.0.2.1/24'));
  expect((await view(name)).definition).toBe(found.definition);

  for (const address of ['192.0.2.2/24', '192.0.2.3/24']) {
    await vm.settle(inputs(address));
    const seed = await seedOf(name);
    expect(seed['user-data']).toBe(cloudConfig('theirs'));
    expect(vendorText(seed)).toContain('#!/bin/sh\ntrue\n');
    expect(parse(seed['meta-data'])).toMatchObject({ 'local-hostname': 'their-name', role: 'db' });
    expect(parse(seed['network-config']).ethernets.eth0).toMatchObject({
      addresses: [address],
      nameservers: { addresses: ['192.0.2.53'] },
    });
  }
});

direct('user-data that cloud-init would ignore is mended, or fails the plan like a damaged key', async (s) => {
  const [vm, name] = [s.resource(), s.name('input')];
  const inputs = (cloudInit: object) => ({ name, power: 'off', cloud_init: cloudInit });
  for (const [cloudInit, error] of [
    [{ user_data: 'files/user-data.yaml' }, /cloud_init.user_data .*file\(/],
    [{ user_data_wo: 'local:snippets/hush.yaml' }, /cloud_init.user_data_wo .*snippet's id/],
    [{ vendor_data: '#cloud-config\nusers: [a\n- hush: : ]]' }, /cloud_init.vendor_data .*not valid YAML at line/],
    [{ meta_data: 'hush' }, /cloud_init.meta_data .*mapping/],
    [{ ssh_keys: [A, B.slice(0, 60)] }, /cloud_init.ssh_keys .*Key 2 is cut short/],
    [{ ssh_keys: [A + B] }, /cloud_init.ssh_keys .*two keys on one line/],
  ] as const) {
    const message = await vm.planError(inputs(cloudInit));
    s.expect(message).toMatch(error);
    s.expect(message).not.toContain('hush');
  }
  expect(await platform.view(name)).toBeUndefined();
  for (const user_data of [btoa(cloudConfig('a')), `---\n${cloudConfig('a')}`, 'runcmd: [a]']) {
    await vm.settle(inputs({ user_data }));
    expect((await seedOf(name))['user-data']).toBe(cloudConfig('a'));
  }
});

direct('meta-data, several search domains and Combustion reach the seed', async (s) => {
  const [vm, name] = [s.resource(), s.name('more')];
  const cloudInit = { meta_data: 'role: web\nlocal-hostname: given', dns_domain: 'a.example, b.example' };
  await vm.settle({ name, power: 'off', nics: nic(), cloud_init: cloudInit });
  const seed = await seedOf(name);
  expect(parse(seed['meta-data'])).toMatchObject({ role: 'web', 'local-hostname': 'given' });
  expect(parse(seed['user-data']).fqdn).toBe('given.a.example');
  expect(parse(seed['network-config']).ethernets.eth0.nameservers.search).toEqual(['a.example', 'b.example']);

  const both = {
    'combustion/script': '#!/bin/bash\necho one\n',
    'ignition/config.ign': '{"ignition":{"version":"3.4.0"}}\n',
  };
  await vm.settle({ name, power: 'off', combustion: both['combustion/script'], ignition: both['ignition/config.ign'] });
  expect(await seedOf(name)).toEqual(both);
  await vm.settle({ name, power: 'off' });
  expect(await seeds.of(name)).toEqual([]);
});

if (platform.name !== 'vsphere') {
  direct('Windows gets a config drive, and its password is nowhere else', async (s) => {
    const [vm, name] = [s.resource(), s.name('windows')];
    const nics = { net0: { network: platform.networks[0], ipv4: { address: '192.0.2.7/26', gateway: '192.0.2.1' } } };
    const cloudInit = { user: 'Admin', password_wo: 'hush: 1', hostname: 'win', dns_servers: ['192.0.2.53'] };
    await vm.settle({ name, os: 'windows', power: 'off', nics, cloud_init: cloudInit });
    const [seed, found] = [await seedOf(name), await view(name)];
    const read = (file: string) => JSON.parse(seed[`openstack/latest/${file}.json`]);
    expect(read('meta_data')).toMatchObject({
      hostname: 'win',
      admin_pass: 'hush: 1',
      meta: { admin_username: 'Admin' },
    });
    expect(read('network_data')).toMatchObject({
      links: [{ ethernet_mac_address: found.nics.net0.mac }],
      networks: [
        { type: 'ipv4', ip_address: '192.0.2.7', netmask: '255.255.255.192', routes: [{ gateway: '192.0.2.1' }] },
      ],
      services: [{ type: 'dns', address: '192.0.2.53' }],
    });
    expect(found.definition).not.toMatch(/hush|cipassword/);
  });
}
