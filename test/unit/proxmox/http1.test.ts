import { expect, test } from 'vitest';
import { ReplyReader } from '../../../src/platforms/shared/http1.ts';

const OK = 'HTTP/1.1 200 OK\r\n';
const CHUNKED = `${OK}Transfer-Encoding: chunked\r\n\r\n`;

/** What a client makes of a connection that carries `text` in pieces of this size, and then ends. */
function read(text: string, pieceBytes = text.length, method = 'GET') {
  const [reader, bytes] = [new ReplyReader(method), Buffer.from(text, 'latin1')];
  for (let at = 0; at < bytes.length; at += pieceBytes) {
    const reply = reader.read(bytes.subarray(at, at + pieceBytes));
    if (reply) return { ...reply, body: `${reply.body}`, isReusable: reader.isReusable };
  }
  const reply = reader.end();
  return reply && { ...reply, body: `${reply.body}`, isReusable: reader.isReusable };
}

const WHOLE = [
  ['a length', `${OK}Content-Length: 5\r\n\r\nhello`, { status: 200, body: 'hello', isReusable: true }],
  ['chunks', `${CHUNKED}2;x=y\r\nhe\r\nA\r\nllo\r\n\r\nall\r\n0\r\nA: b\r\n\r\n`, { body: 'hello\r\n\r\nall' }],
  ['an interim reply', `HTTP/1.1 100 Continue\r\n\r\n${OK}content-length: 1\r\n\r\nx`, { status: 200, body: 'x' }],
  ['no content', 'HTTP/1.1 204\r\n\r\n', { status: 204, reason: '', body: '', isReusable: true }],
  ['HTTP/1.0', 'HTTP/1.0 500 no such VM\r\nContent-Length: 0\r\n\r\n', { reason: 'no such VM', isReusable: false }],
] as const;

test.each(WHOLE)('a reply with %s is read wherever it is cut', (_, text, expected) => {
  for (let size = 1; size <= text.length; size++) expect(read(text, size)).toMatchObject(expected);
});

test.each(WHOLE)('no part of a reply with %s passes for the whole', (_, text) => {
  for (let length = 1; length < text.length; length++) expect(read(text.slice(0, length))).toBeUndefined();
});

test('a reply without a length lasts as long as its connection, and one to HEAD has no body', () => {
  expect(read(`${OK}\r\nall of it`, 3)).toMatchObject({ body: 'all of it', isReusable: false });
  expect(read(`${OK}Content-Length: 5\r\n\r\n`, 3, 'HEAD')).toMatchObject({ body: '', isReusable: true });
});

test('repeated and folded headers keep every value', () => {
  const { headers } = read(`${OK}Set-Cookie: a=1\r\nset-cookie:b=2 \r\nWarning: one\r\n two\r\n\r\n`);
  expect(Object.fromEntries(headers)).toEqual({ 'set-cookie': ['a=1', 'b=2'], warning: ['one two'] });
});

test.each([
  ['SSH-2.0-OpenSSH\r\n\r\n', 'not HTTP'],
  ['x'.repeat(70_000), 'not HTTP'],
  [`${OK}no colon\r\n\r\n`, 'malformed header'],
  [`${OK}Content-Length: -1\r\n\r\n`, 'not clear'],
  [`${OK}Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx`, 'not clear'],
  [`${OK}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n`, 'not clear'],
  [`${OK}Transfer-Encoding: gzip\r\n\r\n`, 'not clear'],
  [`${CHUNKED}1\r\nx\r\nzz\r\n\r\n`, 'malformed chunk'],
  [`${CHUNKED}1\r\nxx\r\n0\r\n\r\n`, 'malformed chunk'],
])('malformed reply %# is an error', (text, message) => {
  expect(() => read(text)).toThrow(message);
});
