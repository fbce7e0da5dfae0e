// Joins a bundle to Bun's runtime.
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { copyFile, mkdir, mkdtemp, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { SYSTEM } from '../../src/cli/mirror.ts';
import { ROOT } from '../lib/paths.ts';
import { ensureRuntime, RUNTIMES, suffixOn, TARGETS, type Target } from './bun.ts';

/** Undefined where Bun cannot compile: the scripts here start `npm` as only Unix can. */
export const HOST: Target | undefined = TARGETS.find((target) => target === SYSTEM && suffixOn(target) === '');

/** Bun calls its compiler to machine code experimental, so only the target that the tests run gets it. */
const TESTED_TARGET: Target = 'linux_amd64';
/** With the checks that keep a fault of the compiler from corrupting memory. */
const MACHINE_CODE = ['--aot', '--aot-harden=proof-checks,bounds-checks'];

async function bytecodeFor(target: Target): Promise<string[]> {
  return [
    '--bytecode',
    `--target=${RUNTIMES[target].name.replace('aarch64', 'arm64')}`,
    `--compile-executable-path=${await ensureRuntime(target)}`,
    // Without Bun's own command-line tools.
    '--trim',
    // Most of a launch's code runs too seldom to repay compiling it, in CPU or in memory.
    '--compile-jit-policy=40',
  ];
}

/** The path of the executable. Compiling takes a while, and each tier of the tests asks, so the latest one is kept. */
export async function compile(code: string, target: Target): Promise<string> {
  if (!HOST) throw new Error('The executables are built on Linux or macOS.');
  const [bun, output] = [await ensureRuntime(HOST), `provider${suffixOn(target)}`];
  const args = [
    ...['build', 'provider.cjs', '--compile', `--outfile=${output}`],
    ...(target === HOST && target === TESTED_TARGET ? MACHINE_CODE : await bytecodeFor(target)),
    // The working directory is the user's configuration. Nothing there may set variables or run code.
    ...['--no-compile-autoload-dotenv', '--no-compile-autoload-bunfig'],
  ];
  const cache = join(ROOT, '.cache', 'executables', target);
  const digest = createHash('sha256')
    .update(JSON.stringify([bun, args, code]))
    .digest('hex');
  const executable = join(cache, digest);
  if (existsSync(executable)) return executable;

  await mkdir(cache, { recursive: true });
  const cwd = await mkdtemp(join(tmpdir(), 'steady-compile-'));
  try {
    await writeFile(join(cwd, 'provider.cjs'), code);
    // Only a failure shows Bun's output, which warns of code in libraries that Steady never reaches.
    await promisify(execFile)(bun, args, { cwd });
    // Another tier may be reading it by then, so it appears whole.
    const partial = `${executable}.${basename(cwd)}`;
    await copyFile(join(cwd, output), partial);
    await rename(partial, executable);
    for (const other of await readdir(cache))
      if (!other.startsWith(digest)) await rm(join(cache, other), { force: true });
    return executable;
  } finally {
    await rm(cwd, { recursive: true, force: true });
  }
}
