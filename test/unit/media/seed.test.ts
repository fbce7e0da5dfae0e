import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { firstBootFields } from '../../../src/guests/vm/first-boot-fields.ts';
import { renderSeed, seedIso } from '../../../src/media/seed.ts';
import { needing } from '../../support/needing.ts';

const vm = { instanceId: '7c9e6679-7425-40de-944b-e07fc1f90ae7', name: 'web', nics: [] };
const render = (cloudInit, more = {}) => renderSeed({ ...vm, cloudInit, ...more });
const yaml = (seed, file) => parse(seed.files[file], { version: '1.1' });
const [keyA, keyB] = ['ssh-ed25519 AAAAC3Nza a@b # not a comment', 'ssh-rsa AAAAB3Nza "x": y'];

describe('user data', () => {
  test('holds the user, keys and host name', () => {
    const seed = render({ user: 'ops', ssh_keys: [keyA, keyB], dns_domain: 'example.com' });
    expect(seed.files['user-data']).toMatch(/^#cloud-config\n/);
    expect(yaml(seed, 'user-data')).toEqual({
      hostname: 'web',
      fqdn: 'web.example.com',
      manage_etc_hosts: 'localhost',
      user: { name: 'ops' },
      ssh_authorized_keys: [keyA, keyB],
    });
  });

  test.each(['no', '007', '1:30', '~', 'a: b', 'x\nruncmd: [reboot]', '"\\', 'a\u2028b\u0085c', '日本'])(
    'keeps %j as text',
    (user) => {
      const seed = render({ user });
      expect(yaml(seed, 'user-data').user).toEqual({ name: user });
      expect(seed.files['user-data']).not.toMatch(/[\u2028\u0085]/);
    },
  );

  test('makes a host name of any VM name', () => {
    expect(yaml(render({}, { name: 'my_db (2)' }), 'meta-data')['local-hostname']).toBe('my-db-2');
  });

  test.skipIf(needing('openssl'))('hashes a password as crypt(3) does', () => {
    const { password } = yaml(render({ password: 'pä ss:word' }), 'user-data');
    const salt = password.split('$')[2];
    expect(execFileSync('openssl', ['passwd', '-6', '-salt', salt, 'pä ss:word']).toString().trim()).toBe(password);
  });

  test('passes on a hash, and a password for Windows', () => {
    expect(yaml(render({ password: '$6$salt$hash' }), 'user-data').password).toBe('$6$salt$hash');
    expect(yaml(render({ password: 'secret' }, { os: 'windows' }), 'user-data').password).toBe('secret');
    const yescrypt = yaml(render({ user: 'ops', password: '$y$j9T$salt$hash' }), 'user-data');
    expect([yescrypt.user.hashed_passwd, yescrypt.password]).toEqual(['$y$j9T$salt$hash', undefined]);
  });

  test('is left alone when raw, with the account beside it', () => {
    const seed = render({ user_data: '#!/bin/sh\ntrue\n', user: 'ops', ssh_keys: [keyA] });
    expect(seed.files['user-data']).toBe('#!/bin/sh\ntrue\n');
    expect(yaml(seed, 'vendor-data').user).toEqual({ name: 'ops' });
    expect(yaml(seed, 'meta-data')['public-keys']).toEqual([keyA]);
    expect(() => render({ user_data: 'a', vendor_data: 'b', user: 'ops' })).toThrow(/Move them/);
  });

  test('is decoded when it comes from base64gzip()', () => {
    const packed = gzipSync('#cloud-config\n');
    expect(render({ user_data: packed.toString('base64') }).files['user-data']).toEqual(packed);
  });
});

test('text as people supply it gives the same image as clean text', () => {
  const messy = (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}\r\n\r\n`;
  const raw = { user_data: '#cloud-config\nruncmd: [a]\n', vendor_data: '#!/bin/sh\nb', network_config: 'version: 2' };
  const messyRaw = Object.fromEntries(Object.entries(raw).map(([name, text]) => [name, messy(text)]));
  expect(seedIso(render(messyRaw)).equals(seedIso(render(raw)))).toBe(true);
  const keys = firstBootFields.cloud_init.children.ssh_keys.parse([messy(`# ours\n${keyA}\n\n${keyB}`), keyA]);
  expect(render({ ssh_keys: keys, password: 'p\r\n' })).toEqual(render({ ssh_keys: [keyA, keyB], password: 'p' }));
  expect(render(null, { ignition: messy('{\n}') })).toEqual(render(null, { ignition: '{\n}' }));
});

test('an edit, or another VM, is a new instance', () => {
  const seeds = [render({ user: 'a' }), render({ user: 'b' }), render({ user: 'a' }, { instanceId: 'other' })];
  expect(new Set(seeds.map((seed) => yaml(seed, 'meta-data')['instance-id'])).size).toBe(3);
});

describe('network config', () => {
  const net0 = { slot: 'net0', mac: '52:54:00:12:34:56' };

  test('is absent where nothing is set', () => {
    expect(render({}, { nics: [net0] }).files).not.toHaveProperty('network-config');
  });

  test('binds addresses to MACs, and keeps DHCP on the lowest NIC', () => {
    const nics = [
      { slot: 'net10', mac: '52:54:00:AA:00:10', ipv4: { address: '198.51.100.7/32', gateway: '192.0.2.1' } },
      { slot: 'net3', mac: '52:54:00:00:00:03' },
      { slot: 'net2', mac: '52:54:00:00:00:02', ipv6: { address: '2001:db8::2/64', gateway: '2001:db8::1' } },
      net0,
    ];
    const nameservers = { addresses: ['192.0.2.53'] };
    expect(yaml(render({ dns_servers: ['192.0.2.53'] }, { nics }), 'network-config')).toEqual({
      version: 2,
      ethernets: {
        eth0: { match: { macaddress: '52:54:00:12:34:56' }, dhcp4: true, nameservers },
        eth2: {
          match: { macaddress: '52:54:00:00:00:02' },
          dhcp4: false,
          addresses: ['2001:db8::2/64'],
          routes: [{ to: '::/0', via: '2001:db8::1' }],
          nameservers,
        },
        eth10: {
          match: { macaddress: '52:54:00:aa:00:10' },
          dhcp4: false,
          addresses: ['198.51.100.7/32'],
          routes: [{ to: '0.0.0.0/0', via: '192.0.2.1', 'on-link': true }],
          nameservers,
        },
      },
    });
  });
});

describe.skipIf(needing('isoinfo'))('isoinfo reads the image', () => {
  const directory = mkdtempSync(join(tmpdir(), 'seed-'));
  afterAll(() => rmSync(directory, { recursive: true }));

  test.each([
    ['cloud-init', render({ user_data: `#!/bin/sh\n${'# é\n'.repeat(3000)}`, vendor_data: 'v', network_config: 'n' })],
    ['Ignition', render(null, { ignition: '{"ignition":{"version":"3.4.0"}}' })],
  ])('for %s', (_, seed) => {
    const path = join(directory, 'seed.iso');
    writeFileSync(path, seedIso(seed));
    const isoinfo = (...args) => execFileSync('isoinfo', ['-i', path, ...args]).toString();
    expect(isoinfo('-d')).toMatch(/^Volume id: cidata$/m);
    for (const names of ['-J', '-R']) {
      const expected = Object.keys(seed.files).map((name) => `/${name}`);
      expect(isoinfo(names, '-f').trim().split('\n')).toEqual(expected.sort());
      for (const [name, content] of Object.entries(seed.files)) expect(isoinfo(names, '-x', `/${name}`)).toBe(content);
    }
  });
});
