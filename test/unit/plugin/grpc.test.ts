// The server against an independent client: Node's own, which is nghttp2.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type ClientSessionOptions, connect, constants } from 'node:http2';
import { connect as connectTcp, createServer } from 'node:net';
import { Duplex } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { frame, type Method, serveGrpc } from '../../../src/plugin/grpc.ts';
import { HeaderDecoder } from '../../../src/plugin/http2/hpack.ts';

const METHODS: Record<string, Method> = {
  '/echo': async (request) => request,
  '/thrice': async (request, send) => {
    for (let count = 0; count < 3; count++) send(request);
    return undefined;
  },
  '/fail': async (request) => Promise.reject(new Error(Buffer.from(request).toString())),
  '/fail-late': async (request, send) => {
    send(request);
    throw new Error('too late');
  },
};

/** The same connection, with each byte that arrives as a chunk of its own. */
function byteByByte(socket: Duplex) {
  const slow = new Duplex({ read() {}, write: (chunk, _, done) => socket.write(chunk, done) });
  socket.on('error', () => {});
  socket.on('data', (chunk: Buffer) => {
    for (const byte of chunk) slow.emit('data', Buffer.of(byte));
  });
  return slow;
}

async function serve(wrap = (socket: Duplex) => socket) {
  const server = createServer({ noDelay: true }, (socket) => serveGrpc(wrap(socket), (path) => METHODS[path]));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return server.address().port;
}

async function open(options: ClientSessionOptions = {}, wrap?: typeof byteByByte) {
  const session = connect(`http://127.0.0.1:${await serve(wrap)}`, { maxSessionMemory: 100, ...options });
  onTestFinished(() => session.destroy());
  const start = (path: string, message: Buffer, headers = {}) =>
    session.request({ ':method': 'POST', ':path': path, ...headers }).end(frame(message));
  const call = async (path: string, message = Buffer.from('hello'), headers = {}) => {
    const stream = start(path, message, headers);
    const seen = {};
    for (const event of ['response', 'trailers']) stream.on(event, (more) => Object.assign(seen, more));
    const body = await buffer(stream);
    return { body, status: seen['grpc-status'], message: decodeURIComponent(seen['grpc-message'] ?? '') };
  };
  return { session, start, call };
}

test.each([
  ['the default window', {}],
  ['a small window', { settings: { initialWindowSize: 1000 } }],
  ['padding', { paddingStrategy: constants.PADDING_STRATEGY_ALIGNED }],
])('concurrent calls of any size come back whole, with %s', async (_, options) => {
  const { call } = await open(options);
  const messages = [0, 1, 16_379, 16_380, 65_530, 65_531, 300_000, 2_000_000].map((size) => randomBytes(size));
  const replies = await Promise.all(messages.map((message) => call('/echo', message)));
  expect(replies.map(({ body, status }, at) => [status, body.equals(frame(messages[at]))])).toEqual(
    messages.map(() => ['0', true]),
  );
});

test('a reply that waits for its window goes on once the setting grows, and holds up no other', async () => {
  const { session, call } = await open({ settings: { initialWindowSize: 0 } });
  const waiting = call('/thrice', Buffer.from('x'));
  expect((await call('/unknown')).status).toBe('12');
  session.settings({ initialWindowSize: 100 });
  expect((await waiting).body).toEqual(Buffer.concat(Array(3).fill(frame(Buffer.from('x')))));
});

test('a cancelled call and a ping leave the connection in order', async () => {
  const { session, start, call } = await open();
  const cancelled = start('/thrice', randomBytes(1_000_000));
  await once(cancelled, 'response');
  cancelled.close(constants.NGHTTP2_CANCEL);
  await promisify(session.ping.bind(session))();
  expect((await call('/echo', randomBytes(200_000))).body).toHaveLength(200_005);
});

test('a request may arrive byte by byte, with headers that take several frames', async () => {
  const { call } = await open({}, byteByByte);
  const reply = await call('/echo', Buffer.from('hello'), { long: randomBytes(20_000).toString('base64') });
  expect(reply).toMatchObject({ status: '0', body: frame(Buffer.from('hello')) });
});

test('a failure has its status and reason, however long, and before or after a message', async () => {
  const { call } = await open();
  expect(await call('/fail', Buffer.from('schön\n100%'))).toMatchObject({ status: '13', message: 'schön\n100%' });
  expect((await call('/fail', Buffer.from('ö'.repeat(50_000)))).message).toMatch(/^ö{1000}/);
  expect(await call('/fail-late')).toEqual({ status: '13', message: 'too late', body: frame(Buffer.from('hello')) });
});

test('paths of every character are read, while other headers fill the table and leave it', async () => {
  const { call } = await open();
  for (let code = 0x21; code < 0x7f; code++) {
    // The short codes around it make the client choose Huffman's.
    const path = `/${'a'.repeat(20)}${String.fromCharCode(code)}e`;
    const { message } = await call(path, undefined, { [`h${code % 7}`]: `${code}`.repeat(code), 'user-agent': 'same' });
    expect(message).toBe(`${path} is not a method of this provider.`);
  }
});

test("the requests of RFC 7541's appendix C.4 leave the table that it shows", () => {
  const decoder = new HeaderDecoder();
  const pathIn = (hex: string) => decoder.pathIn(Buffer.from(hex, 'hex'));
  pathIn('828684418cf1e3c2e5f23a6ba0ab90f4ff');
  pathIn('828684be5886a8eb10649cbf');
  pathIn('828785bf408825a849e95ba97d7f8925a849e95bb8e8b4bf');
  expect(pathIn('bebfc0')).toBe('');
  expect(() => pathIn('c1')).toThrow('index 65');
});

test('a path stays in the table until that is full, or is made smaller', () => {
  const decoder = new HeaderDecoder();
  const pathIn = (text: string) => decoder.pathIn(Buffer.from(text, 'latin1'));
  // Each entry takes 5 + 27 + 32 bytes, so 64 fit.
  const paths = Array.from({ length: 65 }, (_, at) => `/${at}`.padEnd(27, '.'));
  for (const path of paths) expect(pathIn(`\x44\x1b${path}`)).toBe(path);
  expect([pathIn('\xbe'), pathIn('\xfd')]).toEqual([paths[64], paths[1]]);
  expect(() => pathIn('\xfe')).toThrow('index 126');
  expect(pathIn('\x3f\x21\xbe')).toBe(paths[64]);
  expect(() => pathIn('\xbf')).toThrow('index 63');
});

test.each([
  ['HTTP/1.1', 'GET / HTTP/1.1\r\nHost: localhost\r\n\r\n'],
  ['a frame that is too large', 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\xff\xff\xff\0\0\0\0\0\x01'],
  ['a header that is cut short', 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x02\x01\x05\0\0\0\x01\x44\x7e'],
])('a client that sends %s loses its connection', async (_, text) => {
  const socket = connectTcp(await serve(), '127.0.0.1').on('error', () => {});
  socket.resume().write(text, 'latin1');
  await expect(new Promise((resolve) => socket.on('close', () => resolve('closed')))).resolves.toBe('closed');
});
