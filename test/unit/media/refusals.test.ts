import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { checkImageSource, probeUrl, Unreachable, withImage } from '../../../src/media/image.ts';
import { buildIso } from '../../../src/media/seed/iso.ts';
import { needing } from '../../support/needing.ts';

const MIB = 2 ** 20;
const directory = mkdtempSync(join(tmpdir(), 'refusals-'));
const watch = { signal: new AbortController().signal, log() {} };
const disk = Buffer.concat([Buffer.alloc(512), Buffer.from(randomBytes(1_400_000).toString('hex'))], 3 * MIB + 1024);
disk.fill('end', 3 * MIB);
writeFileSync(join(directory, 'disk.raw'), disk);

beforeEach(() => {
  for (const name of Object.keys(process.env)) if (/proxy$/i.test(name)) vi.stubEnv(name, '');
});
afterEach(() => vi.unstubAllEnvs());
afterAll(() => rmSync(directory, { recursive: true }));

function made(script) {
  execFileSync('sh', ['-ec', `rm -f out; ${script}`], { cwd: directory, stdio: 'pipe' });
  return readFileSync(join(directory, 'out'));
}
const converted = (options) => made(`qemu-img convert -f raw ${options} disk.raw out`);

function asFile(bytes) {
  writeFileSync(join(directory, 'image'), bytes);
  return { source: { file: join(directory, 'image') } };
}

const load = (request, accept = ['qcow2', 'raw', 'iso', 'vmdk']) =>
  withImage(request, { ...watch, accept }, async (image) => Buffer.concat(await image.open().toArray()));

async function listen(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { server, url: `http://me:hunter2@127.0.0.1:${server.address().port}/a.qcow2?token=hunter2` };
}

async function serve(bytes, { ranges = true, status = 200 } = {}) {
  const { url } = await listen((request, response) => {
    const [, first, last] = (ranges && /(\d+)-(\d+)/.exec(request.headers.range)) || [];
    if (!first) return response.writeHead(status, { 'content-length': bytes.length }).end(bytes);
    response.writeHead(206, { 'content-range': `bytes ${first}-${last}/${bytes.length}` });
    response.end(bytes.subarray(Number(first), Number(last) + 1));
  });
  return url;
}

describe.skipIf(needing('qemu-img', 'qemu-io'))('a cut image', () => {
  const written = (options) =>
    made(`qemu-img create -f qcow2 ${options} out 2G; qemu-io -c "write 0 2M" -c "write 1500M 3k" out`);

  // The last column is how many bytes at the end may be padding.
  test.each([
    ['qcow2', () => converted('-O qcow2'), 65536 - 1024],
    ['version 2 qcow2', () => converted('-O qcow2 -o compat=0.10,cluster_size=4096'), 4096 - 1024],
    ['compressed qcow2', () => converted('-O qcow2 -c'), 65536],
    ['zstd qcow2', () => converted('-O qcow2 -c -o compression_type=zstd'), 65536],
    ['preallocated qcow2', () => made('qemu-img create -f qcow2 -o preallocation=metadata out 3M'), 0],
    ['blank qcow2', () => made('qemu-img create -f qcow2 out 10G'), 0],
    ['qcow2 with a late table', () => written(''), 0],
    ['qcow2 with subclusters', () => written('-o extended_l2=on'), 65536 - 4096],
    ['qcow2 with a snapshot', () => made('qemu-img convert -O qcow2 disk.raw out; qemu-img snapshot -c a out'), 512],
    ['converted qcow2', () => load(asFile(disk), ['qcow2']), 0],
    ['sparse VMDK', () => converted('-O vmdk'), 65536 - 1024],
    ['stream VMDK', () => converted('-O vmdk -o subformat=streamOptimized'), 65536],
    ['VMDK with a footer', () => load(asFile(disk), ['vmdk']), 0],
    ['ISO', () => buildIso('a', { a: disk }), 0],
    ['VHD', () => converted('-O vpc'), 0],
    ['VHDX', () => converted('-O vhdx -o block_size=1M'), MIB - 1024],
    ['VDI', () => converted('-O vdi'), MIB - 1024],
  ])('%s is refused wherever it ends, and passes whole', async (_, make, padding) => {
    const whole = await make();
    await checkImageSource(asFile(whole), 'whole', watch);
    await checkImageSource({ source: { url: await serve(whole) } }, 'probe', watch);
    const tenths = [1, 3, 5, 7, 9].map((tenth) => Math.max(33_000, Math.floor((whole.length * tenth) / 10)));
    const longest = whole.length - padding - 1;
    for (const length of [...tenths.filter((each) => each < longest), longest]) {
      await expect(load(asFile(whole.subarray(0, length))), `at ${length}`).rejects.toThrow(/image is cut short/);
    }
    const half = whole.subarray(0, whole.length >> 1);
    await expect(load(asFile(gzipSync(half, { level: 1 })))).rejects.toThrow(/image is cut short/);
    await expect(probeUrl(await serve(half), watch)).rejects.toThrow(/image is cut short/);
    await expect(checkImageSource(asFile(half), 'probe', watch)).rejects.toThrow(/image is cut short/);
  });

  test.each(['zlib', 'zstd'])('a %s qcow2 may lack its padding, but no byte of its last cluster', async (type) => {
    const whole = converted(`-O qcow2 -c -o compression_type=${type}`);
    const end = whole.findLastIndex(Boolean) + 1;
    await checkImageSource(asFile(whole.subarray(0, end + 4)), 'whole', watch);
    await expect(load(asFile(whole.subarray(0, end - 3)))).rejects.toThrow(/ends inside a compressed cluster/);
  });

  test('is refused inside an OVA', async () => {
    const stream = 'qemu-img convert -O vmdk -o subformat=streamOptimized disk.raw a.vmdk';
    await expect(load(asFile(made(`${stream}; truncate -s 1M a.vmdk; tar cf out a.vmdk`)))).rejects.toThrow(
      /cut short/,
    );
  });

  test.each([true, false])(
    'a fixed VHD is kept from a host, which would store its footer (ranges: %s)',
    async (ranges) => {
      expect(await probeUrl(await serve(converted('-O vpc -o subformat=fixed'), { ranges }), watch)).toEqual({});
      expect(await probeUrl(await serve(disk.subarray(0, 3 * MIB), { ranges }), watch)).toEqual({ format: 'raw' });
    },
  );

  test('is kept from a host where only the whole download would tell', async () => {
    const whole = written('');
    const cut = whole.subarray(0, -1);
    expect(await probeUrl(await serve(whole), watch)).toEqual({ format: 'qcow2' });
    await expect(probeUrl(await serve(cut), watch)).rejects.toThrow(/cut short/);
    const url = await serve(cut, { ranges: false });
    expect(await probeUrl(url, watch)).toEqual({});
    await expect(checkImageSource({ source: { url } }, 'whole', watch)).rejects.toThrow(/cut short/);
    const chunked = await listen((_, response) => response.write(cut, () => response.end()));
    expect(await probeUrl(chunked.url, watch)).toEqual({});
  });
});

describe('text', () => {
  const rows = JSON.stringify(Array(20_000).fill({ error: 'hunter2' }));

  test.each([
    [/JSON/, '{"error":"token hunter2 has expired"}'],
    [/JSON/, `\ufeff\n${rows}`.padEnd(MIB - 2)],
    [/JSON/, Buffer.from('\ufeff{"error":1}', 'utf16le')],
    [/XML/, '<Error><Code>AccessDenied</Code></Error>'],
    [/web page/, '<!-- a -->\n<html>'],
    [/plain text/, 'Not Found'],
    [/plain text/, 'Rate limit exceeded\n'.padEnd(1024)],
    [/plain text/, Buffer.from('Accès refusé', 'latin1')],
    [/less than one sector/, '\0\x01'],
    [/empty/, ''],
  ])('is refused as %s, from a file or a URL, compressed or not (%#)', async (cause, text) => {
    for (const bytes of [Buffer.from(text), gzipSync(text)]) {
      const url = await serve(bytes);
      const attempts = [
        () => load(asFile(bytes)),
        () => load({ source: { url } }),
        () => probeUrl(url, watch),
        () => checkImageSource(asFile(bytes), 'probe', watch),
        () => checkImageSource({ source: { url } }, 'probe', watch),
      ];
      for (const attempt of attempts) {
        const error = await attempt().catch((thrown) => thrown);
        expect(error.message).toMatch(cause);
        expect(error.message).not.toContain('hunter2');
      }
    }
  });

  test('is kept from a host when it hides behind two layers, another success or a broken connection', async () => {
    const broken = await listen((_, response) => response.write('{', () => response.destroy()));
    for (const url of [await serve(gzipSync(gzipSync('{}'))), await serve('{}', { status: 202 }), broken.url]) {
      const probe = await probeUrl(url, watch);
      expect(probe).toBeDefined();
      expect(probe.format).toBeUndefined();
    }
  });

  test.each([
    ['blank', Buffer.alloc(MIB)],
    ['erased', Buffer.alloc(MIB, 0xff)],
    ['patterned', Buffer.alloc(MIB, 'image')],
    ['small and patterned', Buffer.alloc(4096, '{a}\n')],
    ['labelled', Buffer.concat([Buffer.from('{"label":1}')], MIB)],
    ['partly filled', disk],
  ])('is not seen in a raw disk that is %s', async (_, bytes) => {
    expect((await load(asFile(bytes))).equals(bytes)).toBe(true);
    expect(await probeUrl(await serve(bytes), watch)).toEqual({ format: 'raw' });
  });
});

describe('checking a source', () => {
  const failure = (url, depth) => checkImageSource({ source: { url } }, depth, watch).catch((error) => error);

  test('only the whole check finds a wrong checksum or a cut stream', async () => {
    const packed = gzipSync(disk, { level: 1 });
    const source = { url: await serve(packed) };
    await checkImageSource({ source, checksum: createHash('sha256').update(packed).digest('hex') }, 'whole', watch);
    for (const [request, cause] of [
      [{ source, checksum: '0'.repeat(64) }, /does not match/],
      [asFile(packed.subarray(0, -9)), /cut short/],
    ]) {
      await checkImageSource(request, 'probe', watch);
      await expect(checkImageSource(request, 'whole', watch)).rejects.toThrow(cause);
    }
  });

  test.each(['probe', 'whole'])('%s tells a refusal from a host out of reach', async (depth) => {
    const missing = { source: { file: join(directory, 'missing') } };
    await expect(checkImageSource(missing, depth, watch)).rejects.toThrow(/no such file/);
    const { server, url } = await listen((_, response) => response.writeHead(404).end());
    const refusal = await failure(url, depth);
    expect(refusal.message).toMatch(/404/);
    expect(refusal).not.toBeInstanceOf(Unreachable);
    const withoutTls = await failure(url.replace('http:', 'https:'), depth);
    await once(server.close(), 'close');
    const closed = await failure(url, depth);
    for (const error of [withoutTls, closed]) expect(error).toBeInstanceOf(Unreachable);
    for (const error of [refusal, withoutTls, closed]) expect(error.message).not.toContain('hunter2');
  });

  test('a proxy that does not get through leaves the host out of reach', async () => {
    const url = await serve(disk);
    const proxy = await listen((_, response) => response.writeHead(502).end());
    proxy.server.on('connect', (_, socket) => socket.end('HTTP/1.1 403 Forbidden\r\n\r\n'));
    vi.stubEnv('all_proxy', new URL(proxy.url).origin);
    expect(await failure(url, 'probe')).toBeInstanceOf(Unreachable);
    expect(await failure(url.replace('http:', 'https:'), 'probe')).toBeInstanceOf(Unreachable);
  });

  test('a probe outlasts a passing server error', async () => {
    let requests = 0;
    const { url } = await listen((_, response) => response.writeHead(++requests > 1 ? 200 : 503).end(disk));
    expect(await failure(url, 'probe')).toBeUndefined();
    expect(requests).toBe(2);
  });
});
