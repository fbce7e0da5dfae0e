// The messages of HTTP/1.1, RFC 9112, as a client writes and reads them. Pure.

export interface Reply {
  readonly status: number;
  readonly reason: string;
  /** By name in lower case, with each value of a repeated one. */
  readonly headers: ReadonlyMap<string, readonly string[]>;
  readonly body: Buffer;
}

type Head = Omit<Reply, 'body'> & { readonly closes: boolean };
/** What comes next. With `rest`, the body lasts as long as the connection. */
type Part = 'head' | 'body' | 'rest' | 'chunk size' | 'chunk' | 'chunk end' | 'trailer' | 'nothing';

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const VALUE = /^[\t\x20-\x7e\x80-\xff]*$/;
const PATH = /^[\x21-\xff]+$/;
const STATUS_LINE = /^HTTP\/1\.([01]) (\d{3})(?: (.*))?$/;
const LONGEST_HEAD_BYTES = 64 * 1024;
const NO_BYTES: Buffer = Buffer.alloc(0);

/** In Latin-1. A value can be a secret, so an error names only its header. */
export function requestHead(method: string, path: string, headers: Readonly<Record<string, string>>): string {
  if (!PATH.test(path)) throw new Error('The path of a request has a character that is not escaped.');
  let head = `${method} ${path} HTTP/1.1\r\n`;
  for (const [name, value] of Object.entries(headers)) {
    if (!TOKEN.test(name)) throw new Error('The name of an HTTP header has a character that is not allowed there.');
    if (!VALUE.test(value)) throw new Error(`The HTTP header ${name} has a character that is not allowed there.`);
    head += `${name}: ${value}\r\n`;
  }
  return `${head}\r\n`;
}

export async function* inChunkedCoding(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  const coded = (bytes: Uint8Array): Buffer =>
    Buffer.concat([Buffer.from(`${bytes.length.toString(16)}\r\n`), bytes, Buffer.from('\r\n')]);
  for await (const chunk of chunks) if (chunk.length > 0) yield coded(chunk);
  yield coded(NO_BYTES);
}

function parseHead(text: string): Head {
  const [first = '', ...lines] = text.split(/\r\n(?![ \t])/);
  const [, minor, status, reason = ''] = STATUS_LINE.exec(first) ?? [];
  if (!status) throw new Error('the reply is not HTTP');
  const headers = new Map<string, string[]>();
  for (const line of lines) {
    const colon = line.indexOf(':');
    if (colon < 1) throw new Error('the reply has a malformed header');
    const name = line.slice(0, colon).toLowerCase();
    headers.set(
      name,
      (headers.get(name) ?? []).concat(
        line
          .slice(colon + 1)
          .replaceAll('\r\n', '')
          .trim(),
      ),
    );
  }
  const connection = `${headers.get('connection')}`;
  const closes = minor === '0' ? !/keep-alive/i.test(connection) : /close/i.test(connection);
  return { status: Number(status), reason, headers, closes };
}

/** Reads the reply to one request. Throws on whatever could make a part of it pass for the whole. */
export class ReplyReader {
  /** Of the body, so far. */
  length = 0;
  #next: Part = 'head';
  #unread = NO_BYTES;
  /** Of the body or the chunk. */
  #missing = 0;
  #head: Head | undefined;
  readonly #body: Buffer[] = [];

  constructor(private readonly method: string) {}

  /** Whether the reply is whole, and the connection fit for another request. */
  get isReusable(): boolean {
    return this.#next === 'nothing' && this.#unread.length === 0 && this.#head?.closes === false;
  }

  /** Returns the reply once it is whole. */
  read(bytes: Buffer): Reply | undefined {
    this.#unread = this.#unread.length > 0 ? Buffer.concat([this.#unread, bytes]) : bytes;
    while (this.#next !== 'nothing') {
      const next = this.#unread.length > 0 ? this.#advance() : undefined;
      if (!next) return undefined;
      this.#next = next;
    }
    return this.#reply();
  }

  /** The same, at the end of the connection. */
  end(): Reply | undefined {
    return this.#next === 'rest' ? this.#reply() : undefined;
  }

  #reply(): Reply | undefined {
    return this.#head && { ...this.#head, body: Buffer.concat(this.#body, this.length) };
  }

  /** Undefined where that takes more bytes. */
  #advance(): Part | undefined {
    const part = this.#next;
    if (part === 'body' || part === 'chunk' || part === 'rest') {
      const piece = this.#take(Math.min(this.#missing, this.#unread.length));
      this.#body.push(piece);
      this.length += piece.length;
      this.#missing -= piece.length;
      return this.#missing > 0 ? undefined : part === 'chunk' ? 'chunk end' : 'nothing';
    }
    const text = this.#takeUpTo(part === 'head' ? '\r\n\r\n' : '\r\n');
    if (text === undefined) return undefined;
    if (part === 'head') return this.#begin(parseHead(text));
    if (part === 'trailer') return text === '' ? 'nothing' : part;
    if (part === 'chunk end' && text === '') return 'chunk size';
    if (part === 'chunk end' || !/^[\da-f]+[ \t]*(;|$)/i.test(text)) throw new Error('the reply has a malformed chunk');
    this.#missing = Number.parseInt(text, 16);
    return this.#missing > 0 ? 'chunk' : 'trailer';
  }

  #begin(head: Head): Part {
    const { status, headers } = head;
    if (status < 200) return 'head';
    this.#head = head;
    if (this.method === 'HEAD' || status === 204 || status === 304) return 'nothing';
    const [coding, length] = [headers.get('transfer-encoding')?.join(), headers.get('content-length')?.join()];
    if (coding?.toLowerCase() === 'chunked' && length === undefined) return 'chunk size';
    if (coding !== undefined || !/^\d+$/.test(length ?? '0')) throw new Error('the length of the reply is not clear');
    this.#missing = Number(length ?? Number.POSITIVE_INFINITY);
    return length === undefined ? 'rest' : this.#missing > 0 ? 'body' : 'nothing';
  }

  #take(count: number): Buffer {
    const bytes = this.#unread;
    this.#unread = count === bytes.length ? NO_BYTES : bytes.subarray(count);
    return count === bytes.length ? bytes : bytes.subarray(0, count);
  }

  #takeUpTo(end: string): string | undefined {
    const at = this.#unread.indexOf(end, 0, 'latin1');
    if (at >= 0) return this.#take(at + end.length).toString('latin1', 0, at);
    if (this.#unread.length > LONGEST_HEAD_BYTES) throw new Error('the reply is not HTTP');
    return undefined;
  }
}
