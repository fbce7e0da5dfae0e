import { execFileSync } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, test, vi } from 'vitest';
import { HttpsClient } from '../../../src/platforms/shared/https.ts';

const dir = mkdtempSync(join(tmpdir(), 'steady-https-'));
const [keyFile, certFile] = [join(dir, 'key.pem'), join(dir, 'cert.pem')];
const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1'.split(' ');
execFileSync('openssl', [...request, '-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', keyFile, '-out', certFile], {
  stdio: 'ignore',
});
const cert = readFileSync(certFile, 'utf8');
const fingerprint = new X509Certificate(cert).fingerprint256;

let requests = 0;
let connections = 0;
const server = createServer({ key: readFileSync(keyFile), cert }, (req, res) => {
  requests++;
  if (req.url === '/drop') req.socket.destroy();
  else if (req.url === '/half') res.writeHead(200, { 'content-length': 9 }).write('half', () => req.socket.destroy());
  else if (req.url === '/stall-body') res.write('start');
  else if (req.url === '/close') res.setHeader('connection', 'close').end();
  else if (req.url === '/brief') res.setHeader('keep-alive', 'timeout=1').end();
  else if (req.url === '/twice') req.socket.write('HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\nx'.repeat(2));
  else if (req.url === '/early') res.writeHead(413).end();
  else if (req.url === '/echo') req.pipe(res);
  else if (req.url !== '/stall') res.end('x'.repeat(1000));
}).on('connection', () => connections++);

let origin: URL;
const clients = [];
const client = (trust = { fingerprint }, url = origin) => clients[clients.push(new HttpsClient(url, trust)) - 1];
const get = (path, more = {}) => ({ method: 'GET', path, ...more });

beforeAll(async () => {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  origin = new URL(`https://127.0.0.1:${server.address().port}`);
});
beforeEach(() => {
  requests = connections = 0;
});
afterAll(() => {
  for (const each of clients) each.close();
  server.close().closeAllConnections();
  rmSync(dir, { recursive: true });
});

test.each([
  ['a fingerprint', { fingerprint }],
  ['a bare, lower-case fingerprint', { fingerprint: `sha256:${fingerprint.replaceAll(':', '').toLowerCase()}\n` }],
  ['a CA', { caCertificate: cert }],
  ['an indented CA with CRLF', { caCertificate: cert.replace(/^/gm, '  ').replaceAll('\n', '\r\n') }],
  ['a CA file', { caCertificate: certFile }],
  ['insecure', { insecure: true }],
])('trusts by %s, over one connection', async (_, trust) => {
  const https = client(trust);
  for (let i = 0; i < 3; i++) expect((await https.request(get('/'))).body).toHaveLength(1000);
  expect(connections).toBe(1);
});

test.each([
  ['an unknown certificate', {}],
  ['a wrong fingerprint', { fingerprint: 'ab'.repeat(32) }],
  ['a wrong fingerprint even with insecure', { fingerprint: 'ab'.repeat(32), insecure: true }],
])('refuses %s before sending, and shows the fingerprint', async (_, trust) => {
  await expect(client(trust).request(get('/'))).rejects.toMatchObject({
    failure: 'certificate',
    maybeDelivered: false,
    message: expect.stringContaining(fingerprint),
  });
  expect(requests).toBe(0);
});

test('a CA does not vouch for another host name', async () => {
  const https = client({ caCertificate: cert }, new URL(`https://localhost:${origin.port}`));
  await expect(https.request(get('/'))).rejects.toThrow(/ALTNAME/);
});

test('names a malformed trust setting', () => {
  expect(() => client({ fingerprint: 'AB:CD' })).toThrow(/^fingerprint: This must/);
  expect(() => client({ caCertificate: 'nonsense' })).toThrow(/^ca_certificate: This must/);
});

test.each([
  ['broken', get('/drop')],
  ['broken', get('/half')],
  ['timeout', get('/stall', { timeoutMs: 1000 })],
  ['timeout', get('/stall-body', { timeoutMs: 1000 })],
  ['too-large', get('/', { maxReplyBytes: 999 })],
])('reports %s as maybe delivered', async (failure, options) => {
  await expect(client().request(options)).rejects.toMatchObject({ failure, maybeDelivered: true });
});

test('a refused connection delivered nothing', async () => {
  const closed = createServer();
  await once(closed.listen(0, '127.0.0.1'), 'listening');
  const url = new URL(`https://127.0.0.1:${closed.address().port}`);
  await once(closed.close(), 'close');
  await expect(client({}, url).request(get('/'))).rejects.toMatchObject({ failure: 'connect', maybeDelivered: false });
});

test('aborts', async () => {
  const abort = new AbortController();
  server.once('request', () => abort.abort());
  await expect(client().request(get('/stall', { signal: abort.signal }))).rejects.toMatchObject({ failure: 'aborted' });
});

test('streams a body, with its length or without, and refuses a source of the wrong length', async () => {
  async function* chunks() {
    for (let i = 0; i < 64; i++) yield Buffer.alloc(65536, i);
  }
  const upload = (length) => ({ method: 'POST', path: '/echo', body: { chunks: chunks(), length } });
  const sent = Buffer.concat(Array.from({ length: 64 }, (_, i) => Buffer.alloc(65536, i)));
  for (const length of [sent.length, undefined])
    expect((await client().request(upload(length))).body.equals(sent)).toBe(true);
  for (const length of [65536, 65 * 65536]) {
    await expect(client().request(upload(length))).rejects.toMatchObject({ failure: 'body' });
  }
});

test.each(['/close', '/brief', '/twice'])('the connection that answered %s serves no other request', async (path) => {
  const https = client();
  await https.request(get(path));
  expect((await https.request(get('/'))).body).toHaveLength(1000);
  expect(connections).toBe(2);
});

test('a reply that comes before the end of an upload counts, and stops the upload', async () => {
  let isReleased = false;
  async function* chunks() {
    try {
      for (;;) yield Buffer.alloc(65536);
    } finally {
      isReleased = true;
    }
  }
  const https = client();
  expect((await https.request({ method: 'POST', path: '/early', body: { chunks: chunks() } })).status).toBe(413);
  expect((await https.request(get('/'))).body).toHaveLength(1000);
  await vi.waitFor(() => expect(isReleased).toBe(true));
});

test('a line break in a header or a path is refused before anything is sent, and is not quoted', async () => {
  for (const request of [get('/', { headers: { cookie: 'secret\r\nx: y' } }), get('/secret HTTP/1.1\r\n')])
    await expect(client().request(request)).rejects.toThrow(/^(?!.*secret).*character/s);
  expect(connections).toBe(0);
});
