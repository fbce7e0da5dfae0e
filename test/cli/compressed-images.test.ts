// The decoders load on demand, so each form that ships has to show that it was bundled with working ones.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { HOST } from '../../scripts/release/compile.ts';
import { createExecutableMirror } from '../../scripts/release/executable.ts';
import { startSandbox } from '../../src/sandbox/index.ts';
import { needing } from '../support/needing.ts';
import { scratchFolder } from '../support/process.ts';
import { clis, Workspace } from '../support/workspace.ts';

const PACKERS = ['gzip', 'xz', 'zstd', 'bzip2', 'zip'];
const disk = Buffer.concat([Buffer.alloc(512), randomBytes(4096)], 8 * 2 ** 20);

describe.skipIf(needing(...PACKERS))('every compression is undone', () => {
  test.each(HOST ? ['script', 'executable'] : ['script'])('by the %s', async (form) => {
    const sandbox = await startSandbox({});
    onTestFinished(() => sandbox.close());
    const mirror = form === 'executable' && (await createExecutableMirror(await scratchFolder()));
    const workspace = await Workspace.create(clis[0], { env: mirror ? { TF_CLI_CONFIG_FILE: mirror.cliConfig } : {} });
    await writeFile(join(workspace.dir, 'disk.raw'), disk);
    for (const packer of PACKERS) {
      const packed = execFileSync(packer, [packer === 'zip' ? '-' : '-c', 'disk.raw'], {
        cwd: workspace.dir,
        stdio: 'pipe',
      });
      await writeFile(join(workspace.dir, packer), packed);
    }
    await workspace.write(`
      provider "steady" {
        proxmox {
          endpoint    = "${sandbox.endpoint}"
          api_token   = "${sandbox.apiToken}"
          fingerprint = "${sandbox.fingerprint}"
        }
      }
      resource "steady_image" "packed" {
        for_each = toset(${JSON.stringify(PACKERS)})
        file     = each.key
        name     = "packed-\${each.key}"
      }`);
    await workspace.apply();
    const stored = sandbox.volumes().filter(({ volid }) => volid.includes('packed-'));
    expect(stored.map(({ size }) => size)).toEqual(PACKERS.map(() => disk.length));
  });
});
