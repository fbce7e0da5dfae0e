import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { firstBootFields } from '../../../src/guests/vm/first-boot-fields.ts';
import { checkDocuments, prepareSeed, seedOnCd } from '../../../src/media/seed/index.ts';
import { flawOfKeys } from '../../../src/schema/ssh-keys.ts';
import { needing } from '../../support/needing.ts';
import { cidata } from '../../support/seeds.ts';

function prepare(cloudInit, { nics = [], found, request, ...own } = {}) {
  const given = Object.entries(cloudInit ?? {}).map(([key, value]) => [`cloud_init.${key}`, value]);
  const settings = { name: 'web', ...Object.fromEntries(given), ...own };
  const flat = (nic) =>
    ['ipv4', 'ipv6'].flatMap((ip) => Object.entries(nic[ip] ?? {}).map(([key, value]) => [`${ip}.${key}`, value]));
  const { problems, build } = prepareSeed(
    {
      ...{ settings, former: settings, declared: Object.keys(settings), declaredBefore: [], sealed: [], isNew: !found },
      ...{ nics: Object.fromEntries(nics.map((nic) => [nic.slot, Object.fromEntries(flat(nic))])), ...request },
    },
    found,
  );
  const macs = Object.fromEntries(nics.map(({ slot, mac }) => [slot, mac]));
  return { problems, seed: build({ uuid: '7c9e6679-7425-40de-944b-e07fc1f90ae7', macs }) };
}
const render = (cloudInit, more = {}) => prepare(cloudInit, more).seed;
/** All but the instance id, which is new each time. */
const contentOf = ({ files }) => ({ ...files, 'meta-data': files['meta-data'].replace(/^instance-id.*/, '') });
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
  });

  test('is decoded when it comes from base64gzip()', () => {
    const packed = gzipSync('#cloud-config\n');
    expect(render({ user_data: packed.toString('base64') }).files['user-data']).toEqual(packed);
  });
});

test('text as people supply it gives the same seed as clean text', () => {
  const messy = (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}\r\n\r\n`;
  const raw = { user_data: '#cloud-config\nruncmd: [a]\n', vendor_data: '#!/bin/sh\nb' };
  const messyRaw = Object.fromEntries(Object.entries(raw).map(([name, text]) => [name, messy(text)]));
  expect(contentOf(render(messyRaw))).toEqual(contentOf(render(raw)));
  const keys = firstBootFields.cloud_init.children.ssh_keys.parse([messy(`# ours\n${keyA}\n\n${keyB}`), keyA]);
  expect(contentOf(render({ ssh_keys: keys, password: 'p\r\n' }))).toEqual(
    contentOf(render({ ssh_keys: [keyA, keyB], password: 'p' })),
  );
});

test('the instance id tells nothing of the content', () => {
  const seeds = [render({ user: 'a' }), render({ user: 'a' }), render({ meta_data: 'instance-id: mine' })];
  const ids = seeds.map((seed) => yaml(seed, 'meta-data')['instance-id']);
  expect([new Set(ids).size, ids[2]]).toEqual([3, expect.stringMatching(/^mine-/)]);
});

describe('a document', () => {
  const plain = '#cloud-config\nruncmd: [a]\n';
  const flawOf = (text) => checkDocuments({ 'cloud_init.user_data': text }, ['cloud_init.user_data'])[0]?.message;

  test.each([
    btoa(plain),
    gzipSync('runcmd: [a]').toString('base64'),
    `\n\n${plain}`,
    `---\n${plain}`,
    'runcmd: [a]',
    '    #cloud-config\n    runcmd: [a]',
  ])('is mended: %j', (user_data) => {
    expect([flawOf(user_data), render({ user_data }).files['user-data']]).toEqual([undefined, plain]);
  });

  test.each([
    '## template: jinja\n#cloud-config\nhostname: {{ v1.x }}\n',
    '#ps1_sysnative\nWrite-Host a\n',
    '#include\nhttps://example.com/a\n',
    '#cloud-config\nruncmd: [\na\n]\nfinal_message: "a\nb"\n',
    'Content-Type: multipart/mixed; boundary="b"\nMIME-Version: 1.0\n\n--b--\n',
    'version: v1alpha1\nmachine:\n  type: worker\n',
    '{"ignition":{"version":"3.4.0"}}\n',
  ])('is passed on: %j', (user_data) => {
    expect([flawOf(user_data), render({ user_data }).files['user-data']]).toEqual([undefined, user_data]);
  });

  test.each([
    ['./cloud-init.yaml', 'file('],
    ['/var/lib/vz/snippets/userdata', 'file('],
    ['local:snippets/a.yaml', 'cicustom'],
    ['apt-get update\napt-get upgrade', '#!/bin/sh'],
    ['#cloud-config\n- a', 'mapping'],
    ['#cloud-config\nusers:\n\t- a: b\n  c', 'line 3'],
    [gzipSync(plain).toString('base64').slice(0, 24), 'damaged'],
  ])('is refused: %j', (text, fix) => expect(flawOf(text)).toContain(fix));
});

test.skipIf(needing('ssh-keygen')).each(['ed25519', 'ecdsa', 'rsa'])(
  'an %s key is whole, and no shorter part of it',
  (type) => {
    const folder = mkdtempSync(join(tmpdir(), 'key-'));
    execFileSync('ssh-keygen', ['-q', '-t', type, '-N', '', '-f', join(folder, 'id')]);
    const key = readFileSync(join(folder, 'id.pub'), 'utf8').split(' ').slice(0, 2).join(' ');
    rmSync(folder, { recursive: true });
    expect(
      flawOfKeys([
        key,
        `${key} ssh-key for a@b`,
        `${key} a@github/1 # ssh-import-id gh:a`,
        `command="ssh-agent x",no-pty ${key}`,
      ]),
    ).toBeUndefined();
    for (let end = key.indexOf(' ') + 2; end < key.length; end++)
      expect(flawOfKeys([key.slice(0, end)])).toContain('cut short');
  },
);

describe('a seed that is read back', () => {
  const nics = [{ slot: 'net0', mac: '52:54:00:12:34:56', ipv4: { address: '192.0.2.7/24' } }];
  const multipart = 'Content-Type: multipart/mixed; boundary="b"\nMIME-Version: 1.0\n\n--b\n\n#!/bin/sh\n--b--\n';

  test.each([
    [{ password: '$6$a$b', vendor_data: '#!/bin/sh\ntrue\n', meta_data: 'role: "no"' }, {}],
    [{ user_data: '#!/bin/sh\né\n', vendor_data: multipart, network_config: 'version: 1\n' }, {}],
    [{ password: 'plain: text', vendor_data: '#!/bin/sh\ntrue\n' }, { os: 'windows' }],
    [null, { ignition: '{"ignition":{}}\n', combustion: '#!/bin/sh\n' }],
  ])('gives every part again: %j', (cloudInit, more) => {
    const request = { keepsHostKeys: true };
    const first = render(cloudInit, { ...more, nics, request });
    const { seed, problems } = prepare(null, {
      os: more.os,
      nics,
      found: seedOnCd(first.iso()),
      request: { ...request, sealed: first.parts },
    });
    const texts = (each) => Object.entries(contentOf(each)).map(([name, content]) => [name, String(content)]);
    expect([problems, seed.format, seed.combustion, texts(seed)]).toEqual([
      [],
      first.format,
      first.combustion,
      texts(first),
    ]);
  });

  test.skipIf(needing('genisoimage'))('stops an edit that would lose a bond, and no other', () => {
    const network = 'version: 2\nethernets: {a: {}, b: {}}\nbonds: {bond0: {interfaces: [a, b]}}\n';
    const found = seedOnCd(cidata({ 'user-data': '', 'meta-data': '', 'network-config': network }));
    expect(prepare({ user: 'ops' }, { nics, found }).seed.files['network-config']).toBe(network);
    const { problems } = prepare(null, { nics, found, request: { readdresses: true } });
    expect(problems).toMatchObject([{ path: ['cloud_init', 'network_config'] }]);
  });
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
    writeFileSync(path, seed.iso());
    const isoinfo = (...args) => execFileSync('isoinfo', ['-i', path, ...args]).toString();
    expect(isoinfo('-d')).toMatch(/^Volume id: cidata$/m);
    for (const names of ['-J', '-R']) {
      const expected = Object.keys(seed.files).map((name) => `/${name}`);
      expect(isoinfo(names, '-f').trim().split('\n')).toEqual(expected.sort());
      for (const [name, content] of Object.entries(seed.files)) expect(isoinfo(names, '-x', `/${name}`)).toBe(content);
    }
  });

  test('for Windows, with its directories', () => {
    const path = join(directory, 'drive.iso');
    writeFileSync(path, render({ user_data: '#ps1\n' }, { os: 'windows' }).iso());
    const isoinfo = (...args) => execFileSync('isoinfo', ['-i', path, ...args]).toString();
    expect(isoinfo('-d')).toMatch(/^Volume id: config-2$/m);
    for (const names of ['-J', '-R']) expect(isoinfo(names, '-x', '/openstack/latest/user_data')).toBe('#ps1\n');
    expect(isoinfo('-J', '-p')).toMatch(/1 \w+ openstack\n +3: +2 \w+ latest/);
  });
});
