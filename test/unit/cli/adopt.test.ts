import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { block, quote, Reference } from '../../../src/cli/adopt/hcl.ts';
import { readInstances, separateVolumesIn } from '../../../src/cli/adopt/state-file.ts';
import { targetOf } from '../../../src/cli/connection.ts';
import { handoverOf } from '../../../src/resources/guest/other-providers.ts';

test.each([
  ['a "b" \\ \n\r\t', String.raw`"a \"b\" \\ \n\r\t"`],
  [`\${a} %{b} $a {c}`, `"$\${a} %%{b} $a {c}"`],
  [`$\${a} %%{b}`, '"$$\\u007ba} %%\\u007bb}"'],
  ['\x1b\u202eé😀', '"\\u001b\\u202eé😀"'],
])('quotes %j', (text, quoted) => expect(quote(text)).toBe(quoted));

test('aligns short attributes, and puts the long ones after them', () => {
  const attributes = { map: { 'a.b': 1, for: {} }, to: new Reference('a.b'), tags: ['x', 'y'] };
  expect(block(['resource', 'a'], attributes).split('\n')).toEqual([
    'resource "a" {',
    '  to   = a.b',
    '  tags = ["x", "y"]',
    '',
    '  map = {',
    '    "a.b" = 1',
    '    "for" = {}',
    '  }',
    '}',
  ]);
});

test('never takes a number that is not the id of a VM for one', () => {
  expect(() => handoverOf('libvirt_domain', { id: 7, name: 'a' })).toThrow('has no id of a guest');
  expect(() => handoverOf('proxmox_vm_qemu', null)).toThrow('has no id of a guest');
  expect(() => handoverOf('constructor', {})).toThrow('but not from constructor');
  expect(handoverOf('proxmox_cloned_vm', { id: 104 })).toEqual({
    platform: 'proxmox',
    type: 'vm',
    reference: '104',
    name: '',
    uuid: '',
  });
  expect(handoverOf('vsphere_virtual_machine', { id: 'bios-uuid' }).reference).toBe('bios-uuid');
});

test.each(['utf8', 'utf16le'])('reads a state that PowerShell saved as %s', async (encoding) => {
  const folder = await mkdtemp(join(tmpdir(), 'steady-state-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const file = join(folder, 'state.json');
  const resources = [{ mode: 'managed', type: 'libvirt_domain', name: 'a', instances: [{ index_key: 'é語' }] }];
  await writeFile(file, `\ufeff${JSON.stringify({ version: 4, resources })}\r\n`, encoding);
  expect((await readInstances(file)).map(({ address }) => address)).toEqual(['libvirt_domain.a["é語"]']);
});

test('knows the vSphere disks that were to outlive their VM', () => {
  const disk = [{ path: 'own.vmdk' }, { path: 'a.vmdk', attach: true }, { path: 'b.vmdk', keep_on_remove: true }];
  const vm = { type: 'vsphere_virtual_machine', attributes: { disk }, address: '', label: '', isTainted: false };
  expect([...separateVolumesIn([vm])]).toEqual(['a.vmdk', 'b.vmdk']);
});

test('chooses the platform by flags first, then by variables, and never guesses', () => {
  const env = { PM_API_URL: 'x' };
  expect(targetOf({ 'ca-certificate': 'f' }, env)).toEqual({ platform: 'proxmox', settings: { ca_certificate: 'f' } });
  expect(targetOf({ uri: 'test:///' }, env).platform).toBe('libvirt');
  expect(() => targetOf({}, {})).toThrow('Say which platform');
  expect(() => targetOf({}, { ...env, VSPHERE_SERVER: 'y' })).toThrow('Say which platform');
  expect(() => targetOf({ uri: 'a', server: 'b' }, {})).toThrow('different platforms');
});
