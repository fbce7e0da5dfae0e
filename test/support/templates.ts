// Container templates, packed as their publishers do.
import { execFileSync } from 'node:child_process';
import { buffer } from 'node:stream/consumers';
import { pack } from 'tar-stream';

export const ALPINE = { './etc/os-release': 'ID=alpine\nVERSION_ID=3.22.0\n', './etc/alpine-release': '3.22.0\n' };
export const DEBIAN = { './etc/os-release': 'ID=debian\n', './usr/lib/systemd/systemd': '' };

/** `compressor` is a program, such as `zstd`. */
export async function archiveOf(files: Record<string, string>, compressor?: string) {
  const archive = pack();
  for (const [name, content] of Object.entries(files)) archive.entry({ name }, content);
  archive.finalize();
  const input = await buffer(archive);
  return compressor ? execFileSync(compressor, ['-c'], { input }) : input;
}
