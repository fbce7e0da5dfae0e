import { randomUUID } from 'node:crypto';
import type { Task } from '../../task.ts';
import { type Api, path } from './client.ts';
import { perform } from './perform.ts';

export interface Upload {
  readonly node: string;
  readonly storage: string;
  readonly content: 'iso' | 'import' | 'vztmpl';
  /** Of letters, digits and `_.+-` only. A file of this name is overwritten. */
  readonly name: string;
  readonly length: number;
  open(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
}

/** Proxmox parses the form by hand: it needs the length ahead, `content` first and the file last. Returns as `perform`. */
export async function upload(api: Api, file: Upload, task: Task): Promise<unknown> {
  const boundary = `steady-${randomUUID()}`;
  const part = (name: string): string => `--${boundary}\r\nContent-Disposition: form-data; name="${name}"`;
  const head = Buffer.from(
    `${part('content')}\r\n\r\n${file.content}\r\n` +
      `${part('filename')}; filename="${file.name}"\r\nContent-Type: application/octet-stream\r\n\r\n`,
  );
  const tail = Buffer.from(`\r\n--${boundary}--\r\n`);
  async function* chunks(): AsyncGenerator<Uint8Array> {
    yield head;
    yield* file.open();
    yield tail;
  }
  return perform(
    api,
    {
      method: 'POST',
      path: path`/nodes/${file.node}/storage/${file.storage}/upload`,
      upload: () => ({
        type: `multipart/form-data; boundary=${boundary}`,
        body: { chunks: chunks(), length: head.length + file.length + tail.length },
      }),
    },
    task,
  );
}
