import { describe, expect, test } from 'vitest';
import { readConfiguration } from '../../../src/guests/configuration.ts';
import { vmKind } from '../../../src/guests/vm/kind.ts';
import { inCidr, interfaceAddress, isUsable, mac } from '../../../src/schema/addresses.ts';
import { UNKNOWN } from '../../../src/schema/inputs.ts';
import { compareSlots } from '../../../src/schema/slots.ts';
import { duration, formatSize, GiB, MiB, parseSize } from '../../../src/schema/units.ts';

const problemsOf = (inputs: Record<string, unknown>) =>
  readConfiguration(vmKind, inputs).problems.map(({ path, message }) => `${path.join('.')}: ${message}`);

describe('sizes', () => {
  test.each(['2G', '2g', '2GB', '2GiB', '2 gib', '2048M', '2048 MiB', '2097152k', '2.0G', ' 2G '])(
    '%j is 2 GiB',
    (text) => {
      expect(parseSize(text)).toBe(2 * GiB);
    },
  );

  test('fractions count', () => {
    expect([parseSize('1.5G'), parseSize('.5G'), parseSize('0.1K')]).toEqual([1536 * MiB, 512 * MiB, 103]);
  });

  test.each(['', 'G', '-1G', '1,5G', '1e3M', '2Gi', '2 G B', '2P', '99999999T'])('%j is refused', (text) => {
    expect(() => parseSize(text)).toThrow(/Write|Stay below/);
  });

  test('a bare number shows the fix', () => {
    expect(() => parseSize('512')).toThrow('512 has no unit. Write "512MiB" or "512GiB".');
  });

  test.each([0, 1, 512, 1536 * MiB, 976563 * 1024, 20 * GiB, 2 ** 50 + 1])('%d bytes survive formatting', (bytes) => {
    expect(parseSize(formatSize(bytes))).toBe(bytes);
  });
});

test('times', () => {
  expect(['90s', '10m', '1h30m', '0.5s'].map((text) => duration.parse(text))).toEqual([
    90_000, 600_000, 5_400_000, 500,
  ]);
  for (const text of ['5', '0s', '1d', '999h', '']) expect(() => duration.parse(text)).toThrow('"90s"');
});

test('addresses', () => {
  expect(mac.parse('52-54-00-AB-cd-EF')).toBe('52:54:00:ab:cd:ef');
  expect(() => mac.parse('01:00:5e:00:00:01')).toThrow('multicast');
  expect(interfaceAddress('ipv6').parse('2001:DB8:0::0010/64')).toBe('2001:db8::10/64');
  for (const text of ['192.0.2.1', '192.0.2.1/33', '::1/64', 'auto']) {
    expect(() => interfaceAddress('ipv4').parse(text)).toThrow('192.0.2.10/24');
  }
  const all = ['127.0.0.1', '169.254.1.1', '0.0.0.0', '::1', 'FE80::1', 'fe80::1%eth0', 'x', '10.0.0.1', 'fd00::1'];
  expect(all.filter(isUsable)).toEqual(['10.0.0.1', 'fd00::1']);
  expect(['10.1.2.3', '11.0.0.1', 'fd00::1'].map((each) => inCidr(each, '10.0.0.0/8'))).toEqual([true, false, false]);
});

test('slots sort by number', () => {
  expect(['net10', 'net2', 'ide0'].sort(compareSlots)).toEqual(['ide0', 'net2', 'net10']);
});

describe('a configuration', () => {
  test('reads text as editors save it', () => {
    const keys = ['\ufeffssh-ed25519 AAAA a\r\n\r\n# old\r\nssh-rsa BBBB b\r\n', 'ssh-rsa BBBB b'];
    const { declared } = readConfiguration(vmKind, {
      cloud_init: { ssh_keys: keys, vendor_data: '\ufeff#cloud-config\r\na: b\r\n\r\n' },
    });
    expect(declared.vm['cloud_init.ssh_keys']).toEqual(['ssh-ed25519 AAAA a', 'ssh-rsa BBBB b']);
    expect(declared.vm['cloud_init.vendor_data']).toBe('#cloud-config\na: b\n');
  });

  test('keeps write-only secrets out of all that is saved', () => {
    const { secrets, ...saved } = readConfiguration(vmKind, {
      cloud_init: { password_wo: 'hunter2' },
      ignition_wo: null,
    });
    expect(secrets).toEqual({ 'cloud_init.password': 'hunter2' });
    expect(JSON.stringify(saved)).not.toContain('hunter2');
  });

  test('quotes no secret in an error', () => {
    const inputs = {
      cloud_init: { password: 'hunter2\n', ssh_keys: ['-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2'] },
    };
    expect([...problemsOf(inputs), ...problemsOf({ ignition_wo: '{hunter2' })]).toEqual(
      Array(3).fill(expect.not.stringContaining('hunter2')),
    );
  });

  test('reads an unknown input as it was last applied', () => {
    const now = {
      memory: UNKNOWN,
      tags: ['a', UNKNOWN],
      nics: UNKNOWN,
      disks: { scsi0: UNKNOWN, scsi1: { size: UNKNOWN } },
    };
    const previous = { memory: '1G', tags: ['b'], disks: { scsi0: { size: '1G' } } };
    const configuration = readConfiguration(vmKind, now, previous);
    expect(configuration.inputs).toEqual({ ...previous, disks: { ...previous.disks, scsi1: {} } });
    expect(configuration.unknown.map((path) => path.join('.')).sort()).toEqual([
      'disks.scsi0',
      'disks.scsi1.size',
      'memory',
      'nics',
      'tags',
    ]);
  });

  test('a script may hold colour codes', () => {
    expect(problemsOf({ cloud_init: { user_data: '#!/bin/sh\necho "\u001b[31mred"' } })).toEqual([]);
  });

  test.each([
    [{ template: true, power: 'on' }, /^power: A template is never started/],
    [{ cloud_init: { password: 'a', password_wo: 'b' } }, /password and password_wo cannot go together/],
    [{ cloud_init: { user: 'a', user_data: 'b' } }, /user_data and user cannot go together/],
    [{ disks: { scsi0: { attach: 'v', size: '1G' } } }, /^disks.scsi0.size: Only a disk that the VM owns/],
    [{ nics: { net0: { mac: '02:00:00:00:00:01' }, net1: { mac: '02:00:00:00:00:01' } } }, /net0 has this MAC too/],
    [{ nics: { net0: { ipv4: { address: 'dhcp', gateway: '192.0.2.1' } } } }, /goes with a static address/],
    [{ nics: { net1: {} }, remove: ['net1'] }, /both declared and removed/],
    [{ nics: { net01: {} } }, /is not a slot/],
    [{ cpus: 1.5 }, /whole number/],
    [{ name: 'a\u0007' }, /control character/],
    [{ cloud_init: { user_data: '#cloud-config\nruncmd: [echo \u001b]' } }, /control character/],
    [{ min_memory: '1GiB', proxmox: { balloon: false } }, /needs the balloon device/],
    [{ nics: { net0: { trunks: ['30-20'] } } }, /from 1 to 4094/],
  ])('refuses %j', (inputs, error) => {
    expect(problemsOf(inputs)).toEqual([expect.stringMatching(error)]);
  });
});
