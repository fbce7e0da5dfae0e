import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

let server: Promise<string> | undefined;
const files = new Map<string, Uint8Array>();

async function listen(): Promise<string> {
  const listener = createServer(({ url = '' }, response) => {
    const content = files.get(decodeURIComponent(url.replace(/\?.*/, '')));
    if (url.startsWith('/latest/')) response.writeHead(302, { location: url.slice('/latest'.length) }).end();
    else response.writeHead(content ? 200 : 404).end(content);
  });
  await once(listener.listen(0, '127.0.0.1').unref(), 'listening');
  return `http://127.0.0.1:${(listener.address() as AddressInfo).port}`;
}

/** Serves a file on loopback, behind a redirect, for as long as the test file runs. */
export async function publish(name: string, content: Uint8Array): Promise<{ url: string; checksum: string }> {
  server ??= listen();
  const checksum = createHash('sha256').update(content).digest('hex');
  const path = `/${checksum.slice(0, 8)}/${name}`;
  files.set(path, content);
  return { url: `${await server}/latest${path}`, checksum };
}
