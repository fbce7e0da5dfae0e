// Usage: npm run bench:images -- [CASE...]
// The peak memory of a process that downloads, verifies, unpacks and reads out a 2 GiB image.
import { execFile, execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { promisify } from 'node:util';
import { bundle } from '../lib/bundle.ts';

const MiB = 2 ** 20;
const PIECES = 64;
const CASES: Readonly<
  Record<string, { readonly packer?: string; readonly format?: string; readonly script?: string }>
> = {
  raw: {},
  gz: { packer: 'gzip' },
  xz: { packer: 'xz' },
  zstd: { packer: 'zstd' },
  bz2: { packer: 'bzip2' },
  zip: { script: 'zip -q1 image.zip disk.raw && mv image.zip image' },
  tar: { script: 'tar -cf image disk.raw' },
  vhd: { script: 'qemu-img convert -O vpc -o force_size disk.raw image' },
  vhdx: { script: 'qemu-img convert -O vhdx disk.raw image' },
  vdi: { script: 'qemu-img convert -O vdi disk.raw image' },
  'raw-to-vmdk': { format: 'vmdk' },
};

// An eighth is noise. None is zeros, which would cost nothing.
const piece = Buffer.alloc(32 * MiB, 0xa5);
randomBytes(4 * MiB).copy(piece, 512);

const folder = await mkdtemp(join(tmpdir(), 'steady-bench-'));
try {
  const worker = join(folder, 'worker.cjs');
  await writeFile(worker, await bundle('scripts/bench/image-worker.ts'));
  console.log('| Image | Peak memory | CPU time |\n| --- | --- | --- |');
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(CASES)) {
    const chosen = CASES[name];
    if (!chosen) throw new Error(`Choose from: ${Object.keys(CASES).join(', ')}.`);
    const packed = chosen.packer ? execFileSync(chosen.packer, { input: piece, maxBuffer: piece.length }) : piece;
    const pieces = Array<Buffer>(PIECES).fill(packed);
    if (chosen.script) {
      await writeFile(join(folder, 'disk.raw'), pieces);
      execFileSync('sh', ['-ec', `rm -f image; ${chosen.script}; rm disk.raw`], { cwd: folder });
    }
    const open = (): Readable => (chosen.script ? createReadStream(join(folder, 'image')) : Readable.from(pieces));
    const hash = createHash('sha256');
    for await (const chunk of open()) hash.update(chunk);
    const checksum = hash.digest('hex');
    const server = createServer((_, response) => open().pipe(response));
    await once(server.listen(0, '127.0.0.1').unref(), 'listening');
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/image`;
    const { stdout } = await promisify(execFile)(process.execPath, [worker, url, checksum, chosen.format ?? 'raw']);
    const { virtualSize, peakMiB, cpuSeconds } = JSON.parse(stdout);
    if (virtualSize !== PIECES * piece.length) throw new Error(`${name} gave ${virtualSize} bytes.`);
    console.log(`| ${name} | ${peakMiB.toFixed(0)} MiB | ${cpuSeconds.toFixed(0)} s |`);
    server.close();
  }
} finally {
  await rm(folder, { recursive: true });
}
