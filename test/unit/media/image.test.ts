import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, afterEach, describe, expect, test, vi } from 'vitest';
import { parseChecksum } from '../../../src/media/checksum.ts';
import { withImage } from '../../../src/media/image.ts';
import { buildIso } from '../../../src/media/seed/iso.ts';
import { needing } from '../../support/needing.ts';

const withTools = describe.skipIf(needing('qemu-img', 'tar', 'gzip', 'xz', 'zstd', 'bzip2', 'zip'));
const directory = mkdtempSync(join(tmpdir(), 'image-'));
const path = (name) => join(directory, name);
const sh = (script) => execFileSync('sh', ['-ec', script], { cwd: directory, stdio: 'pipe' }).toString();
const sha256 = (data) => createHash('sha256').update(data).digest('hex');
const MIB = 2 ** 20;

// Noise, text and holes, none of them aligned.
const disk = Buffer.alloc(3 * MIB);
randomBytes(100_000).copy(disk, 512);
disk.fill('steady ', MIB + 7, MIB + 300_000);
writeFileSync(path('disk.raw'), disk);
mkdirSync(path('scratch'));
vi.stubEnv('TMPDIR', path('scratch'));
afterEach(() => expect(readdirSync(path('scratch'))).toEqual([]));
afterAll(() => rmSync(directory, { recursive: true }));

function load(script, { checksum = undefined, ...options } = {}) {
  sh(`rm -f "the image.img"; out="the image.img"; ${script}`);
  const accept = ['qcow2', 'raw', 'iso', 'vmdk'];
  return withImage(
    { source: { file: path('the image.img') }, checksum },
    { signal: new AbortController().signal, log: () => {}, accept, ...options },
    async (image) => ({ ...image, data: await buffer(image.open()) }),
  );
}
const convert = (options) => `qemu-img convert -f raw ${options} disk.raw "$out"`;
const ova = `qemu-img convert -O vmdk -o subformat=streamOptimized disk.raw a.vmdk; echo '<Envelope/>' >a.ovf`;

// More stretches of data than a tar header, or the block after it, has room for.
const sparse = `rm -f s.raw; truncate -s 5M s.raw
  for at in $(seq 1 15 1100); do dd if=disk.raw of=s.raw bs=4k count=1 seek=$at conv=notrunc; done`;

withTools('what vendors publish is the disk that went in', () => {
  const zipped = (format) => `qemu-img convert -O ${format} disk.raw z.${format}; zip -q "$out" z.${format}`;
  test.each([
    ['xz with SHA-256', 'xz -0 --check=sha256 <disk.raw >"$out"'],
    ['xz with BCJ', 'xz --x86 --lzma2=preset=0 <disk.raw >"$out"'],
    ['xz with a large dictionary', 'xz --lzma2=preset=0,dict=192MiB <disk.raw >"$out"'],
    ['xz in blocks, with padding', '(xz -0 -T2 --block-size=500k <disk.raw; head -c 512 /dev/zero) >"$out"'],
    ['gz with a signature', '(gzip <disk.raw; echo "# fake certificate"; head -c 300 /dev/urandom) >"$out"'],
    ['gz with padding', '(gzip <disk.raw; head -c 200000 /dev/zero) >"$out"'],
    ['zip', 'echo notes >README; zip -q "$out" README disk.raw'],
    ['zip64, stored', 'zip -q0 -fz "$out" disk.raw'],
    ['zip from a pipe', 'zip -q - disk.raw | cat >"$out"'],
    ['VHDX in a zip', zipped('vhdx')],
    ['VDI in a zip', zipped('vdi')],
    ['OVA in a zip', `${ova}; tar -cf a.ova a.ovf a.vmdk; zip -q "$out" a.ova`],
    ['dynamic VHD', convert('-O vpc -o force_size')],
    ['fixed VHD in xz', `${convert('-O vpc -o force_size,subformat=fixed')}; xz -0 "$out"; mv "$out.xz" "$out"`],
    ['fixed VHDX', convert('-O vhdx -o subformat=fixed,block_size=1M')],
    ['static VDI', convert('-O vdi -o static')],
  ])('%s', async (_, script) => {
    expect(sha256((await load(script, { accept: ['raw'] })).data)).toBe(sha256(disk));
  });

  test.each(['--format=oldgnu', '--format=pax', '--format=pax --sparse-version=0.1'])(
    'sparse tar %s',
    async (flags) => {
      const image = await load(`${sparse}; cp s.raw s.log; echo a >z.txt; tar ${flags} -cSzf "$out" s.log s.raw z.txt`);
      expect(sha256(image.data)).toBe(sha256(readFileSync(path('s.raw'))));
    },
  );

  test.each(['vpc', 'vhdx', 'vdi'])('%s with data beyond 4 GiB', async (format) => {
    const writes = '-c "write -P 1 0 1k" -c "write -P 2 4095M 2M" -c "write -P 3 4999M 1M"';
    const script = `qemu-img create -f ${format} "$out" 5000M; qemu-io -f ${format} ${writes} "$out"`;
    writeFileSync(path('result'), (await load(script)).data);
    expect(sh(`qemu-img compare -f ${format} -F qcow2 "the image.img" result`)).toBe('Images are identical.\n');
  });
});

withTools.each(['gzip', 'xz', 'zstd', 'bzip2'])('%s', (tool) => {
  test('is undone whatever the name', async () => {
    const image = await load(`${tool} <disk.raw >"$out"`);
    expect(image).toMatchObject({ format: 'raw', virtualSize: disk.length, length: disk.length });
    expect(sha256(image.data)).toBe(sha256(disk));
  });

  test('in several streams is undone whole', async () => {
    const image = await load(`(head -c 70001 disk.raw | ${tool}; tail -c +70002 disk.raw | ${tool}) >"$out"`);
    expect(sha256(image.data)).toBe(sha256(disk));
  });

  test.each([
    ['cut in the middle', `${tool} <disk.raw | head -c 50000 >"$out"`],
    ['cut at the end', `${tool} <disk.raw | head -c -3 >"$out"`],
    ['cut in its second stream', `(${tool} <disk.raw; ${tool} <disk.raw | head -c 50000) >"$out"`],
    ['damaged', `${tool} <disk.raw >"$out"; printf damage | dd of="$out" bs=1 seek=40000 conv=notrunc`],
  ])('%s is refused', async (_, script) => {
    await expect(load(script)).rejects.toThrow(/damaged, cut short/);
  });

  test('stops at the size limit', async () => {
    await expect(load(`${tool} <disk.raw >"$out"`, { maxBytes: MIB })).rejects.toThrow(/more than the limit/);
  });
});

withTools('the format is judged by content', () => {
  test.each([
    ['qcow2', convert('-O qcow2')],
    ['qcow2', `${convert('-O qcow2')}; xz "$out"; mv "$out.xz" "$out"`],
    ['vmdk', convert('-O vmdk -o subformat=streamOptimized')],
    ['vmdk', `${ova}; tar -cf "$out" a.ovf a.vmdk`],
    ['vmdk', `${ova}; gzip -f a.vmdk; tar --format=pax -cf "$out" a.ovf a.vmdk.gz`],
    ['raw', 'tar -cJf "$out" disk.raw'],
  ])('%s from %s', async (format, script) => {
    expect(await load(script)).toMatchObject({ format, virtualSize: disk.length });
  });

  test('iso', async () => {
    writeFileSync(path('a.iso'), buildIso('tools', { a: 'b' }));
    expect((await load('cp a.iso "$out"')).format).toBe('iso');
    expect((await load('zip -q "$out" a.iso')).format).toBe('iso');
    expect((await load('tar -cf "$out" a.iso disk.raw')).format).toBe('raw');
    await expect(load('cp a.iso "$out"', { accept: ['raw'] })).rejects.toThrow(/takes only raw/);
  });

  test.each([
    [/backing file/, 'qemu-img create -f qcow2 -b disk.raw -F raw "$out"'],
    [/backing file/, 'qemu-img create -f qcow2 -b disk.raw -F raw o.qcow2; gzip <o.qcow2 >"$out"'],
    [/external file/, 'qemu-img create -f qcow2 -o data_file=data.raw "$out" 1M'],
    [/parent disk/, 'qemu-img create -f vmdk p.vmdk 1M; qemu-img create -f vmdk -b p.vmdk -F vmdk "$out"'],
    [/other files/, 'qemu-img create -f vmdk -o subformat=monolithicFlat "$out" 1M'],
    [/other files/, 'qemu-img create -f vmdk -o subformat=twoGbMaxExtentSparse s.vmdk 1M; cp s-s001.vmdk "$out"'],
    [/Parallels disk/, convert('-O parallels')],
    [/QED disk/, convert('-O qed')],
    [/lzma data/, 'xz --format=lzma -0 <disk.raw >"$out"'],
    [/a program/, 'cp /bin/sh "$out"'],
    [/plain text/, 'sha256sum disk.raw >"$out"'],
    [/plain text/, 'seq 3000 | sed "s/.*/SHA256 (disk-&.img) = 9f86d081884c7d659a2feaa0c55ad015/" >"$out"'],
    [/dictionary of 256 MiB/, 'xz --lzma2=preset=0,dict=512MiB <disk.raw >"$out"'],
    [/other data follows/, '(gzip <disk.raw; gzip <disk.raw | tail -c +2) >"$out"'],
    [/is encrypted/, 'zip -q -P secret "$out" disk.raw'],
    [/zip archive is damaged/, 'zip -q - disk.raw | head -c 50000 >"$out"'],
    [/zip archive is damaged/, 'zip -q0 "$out" disk.raw; printf damage | dd of="$out" bs=1 seek=40000 conv=notrunc'],
    [/zip archive is damaged/, 'zip -q "$out" disk.raw; printf damage | dd of="$out" bs=1 seek=40000 conv=notrunc'],
    [/several disks/, 'cp disk.raw b.img; zip -q "$out" disk.raw b.img'],
    [/link/, 'ln -sf disk.raw l.raw; zip -qy "$out" l.raw'],
    [/cut short/, `${sparse}; tar -cS s.raw | head -c 90000 >"$out"`],
    [/sparse format 0.0/, `${sparse}; tar --format=pax --sparse-version=0.0 -cSf "$out" s.raw`],
    [/several disks/, `${ova}; cp a.vmdk b.vmdk; tar -cf "$out" a.ovf a.vmdk b.vmdk`],
    [/holds no/, `${ova}; tar -cf "$out" a.ovf`],
    [/link/, 'ln -sf disk.raw l.raw; tar -cf "$out" l.raw'],
    [/end of data/, 'tar -c disk.raw | head -c 9000 >"$out"'],
    [/layers/, 'gzip <disk.raw | gzip | gzip | gzip >"$out"'],
    [/web page/, 'echo "<!DOCTYPE html><p>Sign in" >"$out"'],
    [/empty/, ': >"$out"'],
    [/no such file/, ':'],
  ])('refusing %s', async (message, script) => {
    await expect(load(script)).rejects.toThrow(message);
  });
});

withTools('qemu-img finds the same disk after conversion', () => {
  test.each([
    ['-O raw', 'vmdk'],
    ['-O raw', 'qcow2'],
    ['-O qcow2', 'vmdk'],
    ['-O qcow2 -c', 'vmdk'],
    ['-O qcow2 -c -o compression_type=zstd', 'vmdk'],
    ['-O qcow2 -c -o compat=0.10,cluster_size=512', 'raw'],
    ['-O qcow2 -o cluster_size=2M', 'raw'],
    ['-O vmdk', 'vmdk'],
    ['-O vmdk -o subformat=streamOptimized', 'qcow2'],
  ])('from %s to %s', async (options, format) => {
    const image = await load(convert(options), { accept: [format] });
    writeFileSync(path('result'), image.data);
    expect(image).toMatchObject({ format, virtualSize: disk.length });
    expect(sh(`qemu-img compare -f raw -F ${format} disk.raw result`)).toMatch(/identical/);
    if (format !== 'raw') expect(sh(`qemu-img check -f ${format} result`)).toMatch(/No errors/);
    if (format === 'vmdk') expect(sh('qemu-img info result')).toMatch(/streamOptimized/);
  });

  test('with data in several tables, there and back', async () => {
    const writes = '-c "write -P 1 0 1k" -c "write -P 2 600M 100k" -c "write -z 600M 64k" -c "write -P 3 1099M 1M"';
    const there = await load(`qemu-img create -f qcow2 w.qcow2 1100M; qemu-io ${writes} w.qcow2; cp w.qcow2 "$out"`, {
      accept: ['vmdk'],
    });
    writeFileSync(path('there'), there.data);
    writeFileSync(path('back'), (await load('cp there "$out"', { accept: ['qcow2'] })).data);
    sh('qemu-img compare w.qcow2 there; qemu-img compare w.qcow2 back');
    expect(sh('qemu-img check back')).toMatch(/No errors/);
  });
});

withTools('checksums', () => {
  test.each(['md5', 'sha1', 'sha256', 'sha512'])('%s covers the file as published', async (algorithm) => {
    sh('gzip <disk.raw >disk.gz');
    const digest = createHash(algorithm)
      .update(readFileSync(path('disk.gz')))
      .digest('hex');
    for (const checksum of [
      digest,
      `${algorithm}:${digest}`.toUpperCase(),
      `\uFEFF${digest}  disk.gz\r\n`,
      sh(`${algorithm}sum --tag disk.gz`),
      sh(`openssl ${algorithm} disk.gz`),
    ]) {
      expect((await load('cp disk.gz "$out"', { checksum })).length).toBe(disk.length);
    }
  });

  test('a mismatch names both digests', async () => {
    await expect(load('cp disk.raw "$out"', { checksum: '0'.repeat(64) })).rejects.toThrow(
      `expected sha256:${'0'.repeat(64)}, got sha256:${sha256(disk)}`,
    );
  });

  test.each(['', 'abc', 'g'.repeat(64), `sha512:${'0'.repeat(64)}`])('%j is refused', (text) => {
    expect(() => parseChecksum(text)).toThrow(/checksum/);
  });
});
