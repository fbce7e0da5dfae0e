import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { download } from '../../../src/media/download.ts';
import { probeUrl, withImage } from '../../../src/media/image.ts';
import { needing } from '../../support/needing.ts';

const disk = Buffer.concat([Buffer.alloc(512), randomBytes(1_300_000)]);
const signal = new AbortController().signal;
let lines = [];
const log = (line) => lines.push(line);

beforeEach(() => {
  lines = [];
  for (const name of Object.keys(process.env)) if (/proxy$/i.test(name)) vi.stubEnv(name, '');
});
afterEach(() => vi.unstubAllEnvs());

async function serve(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { server, host: `127.0.0.1:${server.address().port}` };
}

const fetchImage = (url, options = {}) =>
  withImage({ source: { url } }, { signal, log, accept: ['raw'], ...options }, (image) => buffer(image.open()));

test('follows redirects, keeping credentials from other servers and from the log', async () => {
  const seen = [];
  const mirror = await serve((request, response) => {
    seen.push(request.headers.authorization);
    response.end(disk);
  });
  const origin = await serve((request, response) => {
    seen.push(request.headers.authorization);
    const location = request.url === '/b' ? `http://${mirror.host}/c` : `http://${origin.host}/b`;
    response.writeHead(302, { location }).end();
  });
  expect((await fetchImage(`http://me:hunter2@${origin.host}/my disk.img?token=hunter2`)).equals(disk)).toBe(true);
  const basic = `Basic ${btoa('me:hunter2')}`;
  expect(seen).toEqual([basic, basic, undefined]);
  expect(lines[0]).toBe(`Downloading http://${origin.host}/my%20disk.img`);
});

test.each([
  [404, {}, 'the server answered 404 Not Found'],
  [302, { location: '/a' }, 'it redirects more than 10 times'],
  [302, { location: 'ftp://127.0.0.1/a' }, 'it redirects to something other than an http or https URL'],
])('reports %d %j without credentials', async (status, headers, reason) => {
  const { host } = await serve((_, response) => response.writeHead(status, headers).end());
  await expect(fetchImage(`http://me:hunter2@${host}/a?token=hunter2`)).rejects.toThrow(
    `Cannot download http://${host}/a: ${reason}.`,
  );
});

test('starts again after a broken connection', async () => {
  let requests = 0;
  const { host } = await serve((_, response) => {
    response.writeHead(200, { 'content-length': disk.length });
    if (++requests > 1) response.end(disk);
    else response.write(disk.subarray(0, 1000), () => response.destroy());
  });
  expect((await fetchImage(`http://${host}/a`)).equals(disk)).toBe(true);
  expect(requests).toBe(2);
});

test.each([
  ['before its answer', () => {}],
  ['in the body', (_, response) => response.write('x')],
])('gives up on a server that stalls %s', async (_, handler) => {
  const { host } = await serve(handler);
  const attempt = download(new URL(`http://${host}/a`), { signal, allowDowngrade: false, stallMs: 200 });
  await expect(attempt.then(({ body }) => buffer(body))).rejects.toThrow(/nothing arrived/);
});

test('stops when aborted', async () => {
  const controller = new AbortController();
  const { host } = await serve((_, response) => response.write('x', () => controller.abort(new Error('stopped'))));
  await expect(fetchImage(`http://${host}/a`, { signal: controller.signal })).rejects.toThrow('stopped');
});

test('honours http_proxy, https_proxy and no_proxy', async () => {
  const sector = (text) => Buffer.concat([Buffer.from(text)], 512);
  const seen = [];
  const origin = await serve((_, response) => response.end(sector('direct')));
  const proxy = await serve((request, response) => response.end(sector(`proxied ${request.url}`)));
  proxy.server.on('connect', (request, socket) => {
    seen.push(request.url);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  vi.stubEnv('http_proxy', `http://${proxy.host}`);
  vi.stubEnv('HTTPS_PROXY', `http://${proxy.host}`);
  expect(await fetchImage(`http://${origin.host}/a`)).toEqual(sector(`proxied http://${origin.host}/a`));
  await expect(fetchImage(`https://${origin.host}/a`)).rejects.toThrow(/403/);
  expect(seen).toEqual([origin.host]);
  vi.stubEnv('no_proxy', '127.0.0.1');
  expect(await fetchImage(`http://${origin.host}/a`)).toEqual(sector('direct'));
});

test.skipIf(needing('gzip', 'xz', 'zstd', 'bzip2')).each([
  ['cat', undefined],
  ['gzip', 'gz'],
  ['xz -0', 'xz'],
  ['zstd', 'zstd'],
  ['bzip2', 'bz2'],
])('judges the output of %s by its first bytes', async (command, compression) => {
  const body = execFileSync('sh', ['-c', command], { input: disk, maxBuffer: 2 * disk.length });
  const { host } = await serve((_, response) => response.write(body));
  expect(await probeUrl(`http://${host}/a`, { signal, log })).toEqual({ format: 'raw', compression });
  if (!compression) expect(await probeUrl(`http://${host}/a.vhd`, { signal, log })).toEqual({});
});

test('has no judgement of a URL that it cannot fetch', async () => {
  const { host } = await serve((_, response) => response.writeHead(403).end());
  expect(await probeUrl(`http://${host}/a`, { signal, log })).toBeUndefined();
});
