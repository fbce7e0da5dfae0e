// The server's side of an HTTP/2 connection, as far as gRPC needs it: whole requests in, and replies with trailers out.
import type { Duplex } from 'node:stream';
import { contentOf, encodeFrames, Flag, type Frame, FrameReader, MAX_PAYLOAD_BYTES, Type } from './frames.ts';
import { HeaderDecoder } from './hpack.ts';

/** Each does nothing once the client has cancelled the stream or gone. A block of headers has to fit one frame. */
export interface Response {
  headers(block: Buffer): void;
  data(bytes: Buffer): void;
  end(trailers: Buffer): void;
}

export type Handler = (path: string, body: Buffer, response: Response) => void;

interface Stream {
  readonly id: number;
  readonly path: string;
  readonly body: Buffer[];
  /** What waits for the client's window, in order. */
  readonly queue: Frame[];
  window: number;
}

const FIRST_WINDOW = 65_535;
const LARGEST_WINDOW = 2 ** 31 - 1;
const WINDOW_SETTING = 4;
const SETTING_BYTES = 6;
/** gRPC measures the line with a ping after each reply, unless one is under way. Prompt answers double the wake-ups. */
const PING_DELAY_MS = 50;

function uint32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

class Connection {
  readonly #streams = new Map<number, Stream>();
  readonly #reader = new FrameReader();
  readonly #decoder = new HeaderDecoder();
  /** The frames of a block of headers that is not complete yet. */
  #headers: Frame[] = [];
  #outgoing: Frame[] = [];
  #window = FIRST_WINDOW;
  #streamWindow = FIRST_WINDOW;
  #received = 0;

  constructor(
    private readonly socket: Duplex,
    private readonly handle: Handler,
  ) {
    // A request is read whole in any case, so the client never has to wait.
    this.#control(Type.settings, 0, Buffer.concat([Buffer.from([0, WINDOW_SETTING]), uint32(LARGEST_WINDOW)]));
    this.#control(Type.windowUpdate, 0, uint32(LARGEST_WINDOW - FIRST_WINDOW));
  }

  receive(chunk: Buffer): void {
    for (const frame of this.#reader.read(chunk)) this.#take(frame);
  }

  #take(frame: Frame): void {
    const { type, flags, payload } = frame;
    if (type === Type.data) this.#takeData(frame);
    else if (type === Type.headers || type === Type.continuation) this.#takeHeaders(frame);
    else if (type === Type.windowUpdate) this.#widen(frame.stream, payload.readUInt32BE() & LARGEST_WINDOW);
    else if (type === Type.reset) this.#streams.delete(frame.stream);
    else if (type === Type.settings && !(flags & Flag.ack)) this.#takeSettings(payload);
    else if (type === Type.ping && !(flags & Flag.ack))
      setTimeout(() => this.#control(Type.ping, Flag.ack, payload), PING_DELAY_MS).unref();
  }

  #takeHeaders(frame: Frame): void {
    this.#headers.push(frame);
    if (!(frame.flags & Flag.endHeaders)) return;
    const [first = frame] = this.#headers;
    const path = this.#decoder.pathIn(first === frame ? contentOf(frame) : Buffer.concat(this.#headers.map(contentOf)));
    this.#headers = [];
    const id = frame.stream;
    const stream = this.#streams.get(id) ?? { id, path, body: [], queue: [], window: this.#streamWindow };
    this.#streams.set(id, stream);
    if (first.flags & Flag.endStream) this.#answer(stream);
  }

  #takeData(frame: Frame): void {
    this.#received += frame.payload.length;
    if (this.#received > LARGEST_WINDOW / 2) {
      this.#control(Type.windowUpdate, 0, uint32(this.#received));
      this.#received = 0;
    }
    const stream = this.#streams.get(frame.stream);
    stream?.body.push(contentOf(frame));
    if (stream && frame.flags & Flag.endStream) this.#answer(stream);
  }

  #takeSettings(payload: Buffer): void {
    this.#control(Type.settings, Flag.ack, Buffer.alloc(0));
    for (let at = 0; at < payload.length; at += SETTING_BYTES) {
      if (payload.readUInt16BE(at) !== WINDOW_SETTING) continue;
      const growth = payload.readUInt32BE(at + 2) - this.#streamWindow;
      this.#streamWindow += growth;
      for (const id of this.#streams.keys()) this.#widen(id, growth);
    }
  }

  #widen(id: number, bytes: number): void {
    const stream = this.#streams.get(id);
    if (stream) stream.window += bytes;
    if (id === 0) this.#window += bytes;
    for (const each of this.#streams.values()) this.#release(each);
  }

  #answer(stream: Stream): void {
    const send = (type: number, flags: number, payload: Buffer): void => {
      if (!this.#streams.has(stream.id)) return;
      stream.queue.push({ type, flags, stream: stream.id, payload });
      this.#release(stream);
    };
    const chunks = stream.body.splice(0);
    this.handle(stream.path, chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks), {
      headers: (block) => send(Type.headers, Flag.endHeaders, block),
      data: (bytes) => send(Type.data, 0, bytes),
      end: (trailers) => send(Type.headers, Flag.endHeaders | Flag.endStream, trailers),
    });
  }

  /** Sends as much of a stream's queue as the windows allow. */
  #release(stream: Stream): void {
    for (let frame = stream.queue.shift(); frame; frame = stream.queue.shift()) {
      if (frame.type === Type.data) {
        const { payload } = frame;
        const room = Math.max(0, Math.min(payload.length, stream.window, this.#window, MAX_PAYLOAD_BYTES));
        if (room < payload.length) {
          stream.queue.unshift({ ...frame, payload: payload.subarray(room) });
          if (room === 0) return;
          frame = { ...frame, payload: payload.subarray(0, room) };
        }
        stream.window -= room;
        this.#window -= room;
      } else if (frame.flags & Flag.endStream) this.#streams.delete(stream.id);
      this.#send(frame);
    }
  }

  #control(type: number, flags: number, payload: Buffer): void {
    this.#send({ type, flags, stream: 0, payload });
  }

  /** All that one turn of the event loop has to say goes in one write. */
  #send(frame: Frame): void {
    if (this.#outgoing.push(frame) > 1) return;
    setImmediate(() => {
      if (this.socket.writable) this.socket.write(encodeFrames(this.#outgoing));
      this.#outgoing = [];
    });
  }
}

/** A client that breaks the protocol loses its connection. */
export function serveHttp2(socket: Duplex, handle: Handler): void {
  const connection = new Connection(socket, handle);
  socket.on('data', (chunk: Buffer) => {
    try {
      connection.receive(chunk);
    } catch (error) {
      socket.destroy(error as Error);
    }
  });
}
