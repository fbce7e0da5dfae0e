// Bun's runtimes, from npm. At 150 MB each they stay out of `npm ci`, and are fetched when first needed.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { ROOT } from '../lib/paths.ts';
import { mustRun } from '../lib/programs.ts';

/** Before 1.4.4, Bun's TLS server does not take the CLIs' certificates. */
export const BUN_VERSION = '1.5.0';

/** By the CLIs' name for the system. Those for amd64 need SSE4.2, and no AVX2, which the default CPU of many VMs lacks. */
export const RUNTIMES = {
  linux_amd64: {
    name: 'bun-linux-x64',
    sha512: 'D42dKQKqEJGGJ7ECSHkF8BV2M/nTP6ZJPr1p1ph3LHo79R4WPicLRDewd9O7yLRnExExNmr033YebWE8INHAPg==',
  },
  linux_arm64: {
    name: 'bun-linux-aarch64',
    sha512: '2wuCl4uzDRyEcce91YcO/znzgCJPHNQ4tWp8tA24hreFW0jVlOwochNZ4ikPQ7rLFuh13ZpnWj766m3JcrVYhQ==',
  },
  darwin_amd64: {
    name: 'bun-darwin-x64',
    sha512: '89GflEv5byPV6J6z+Zxu0l6HOxoNp69bY1gDezNp9Cxjb1Oy+ZHf8+9XrOfEdPxgAItKGsQBzaJTGtHdFYEJRg==',
  },
  darwin_arm64: {
    name: 'bun-darwin-aarch64',
    sha512: '4TxAYZCfVYcbjWLSCJQHnSHy6MO+XcVeyntguKYiUZfuYsQAVb3M0urLb4e6GkUosL6r3hfbZUwvjKTiG3uNNQ==',
  },
  windows_amd64: {
    name: 'bun-windows-x64',
    sha512: '9iCXtcNoh0fpbjttB6ee1m2nAJ2RNQSWbL4gW9DYW5NQfn61Twx/y3E3Ht5vlyD5eN3DKd5DaNJjkhy/IZ3+Fg==',
  },
} as const;

export type Target = keyof typeof RUNTIMES;
export const TARGETS = Object.keys(RUNTIMES) as Target[];

export function suffixOn(target: Target): string {
  return target.startsWith('windows') ? '.exe' : '';
}

/** The path of the runtime for `target`. */
export async function ensureRuntime(target: Target): Promise<string> {
  const { name, sha512 } = RUNTIMES[target];
  const cache = join(ROOT, '.cache', 'bun');
  const runtime = join(cache, `${name}-${BUN_VERSION}${suffixOn(target)}`);
  if (existsSync(runtime)) return runtime;

  await mkdir(cache, { recursive: true });
  const cwd = await mkdtemp(join(cache, 'fetching-'));
  try {
    const spec = `@oven/${name}@${BUN_VERSION}`;
    console.error(`Fetching ${spec}`);
    await mustRun('npm', ['pack', '--loglevel=error', spec], { cwd, stdio: ['ignore', 'ignore', 'inherit'] });
    const [archive = ''] = await readdir(cwd);
    const found = createHash('sha512')
      .update(await readFile(join(cwd, archive)))
      .digest('base64');
    if (found !== sha512) throw new Error(`${spec} does not have the pinned checksum, but ${found}.`);
    await mustRun('tar', ['-xzf', archive], { cwd });
    await rename(join(cwd, 'package', 'bin', `bun${suffixOn(target)}`), runtime);
    return runtime;
  } finally {
    await rm(cwd, { recursive: true, force: true });
  }
}
