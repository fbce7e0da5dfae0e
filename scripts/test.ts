// Usage: npm test -- [TIER...] [VITEST ARGUMENT...]
// Sets up what the tiers need and runs them. With no tier, it runs all of them.
// `--debian13` runs the libvirt and cloud tiers on that release's libvirt and QEMU.
import { existsSync } from 'node:fs';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { ensureClis, inCi } from './lib/clis.ts';
import { ensurePackages } from './lib/debian.ts';
import { prepareCloudGuest, prepareDebian13, prepareRig, rigObstacle, WITH_LIBVIRTD } from './lib/libvirt-rig.ts';
import { ROOT } from './lib/paths.ts';
import { exitCodeOf, mustRun, runScript } from './lib/programs.ts';
import { ensureGo } from './lib/tools.ts';
import { ensureRuntime } from './release/bun.ts';
import { HOST } from './release/compile.ts';

const TIERS = ['unit', 'cli', 'libvirt', 'cloud', 'proxmox', 'vsphere', 'vcsim'];
/** Independent programs that make the tests' inputs and read their outputs. */
const TEST_PACKAGES = {
  bzip2: 'bzip2',
  genisoimage: 'isoinfo',
  git: 'git',
  gnupg: 'gpg',
  openssl: 'openssl',
  'qemu-utils': 'qemu-img',
  'xz-utils': 'xz',
  xsltproc: 'xsltproc',
  unzip: 'unzip',
  zip: 'zip',
  zstd: 'zstd',
};
const needsRig = (tier: string): boolean => tier === 'libvirt' || tier === 'cloud';
const DEBIAN_13_FLAG = '--debian13';
/** What a run of everything repeats there. The first has hot add under a booted guest. */
const DEBIAN_13_SAMPLE = ['libvirt/live.test', 'libvirt/refusals.test'];
/** Recordings and schemas of the real platforms, which a plain clone lacks. */
const REFERENCE = join(ROOT, '..', 'shared', 'reference');
const VITEST = join(ROOT, 'node_modules', 'vitest', 'vitest.mjs');

interface Outcome {
  readonly ok: boolean;
  readonly passed: number;
  readonly failed: number;
  readonly skipped: number;
  readonly failures: readonly string[];
}

/** One test file in vitest's JSON report. */
interface FileReport {
  readonly name: string;
  readonly message: string;
  readonly assertionResults: readonly { readonly fullName: string; readonly failureMessages?: readonly string[] }[];
}

const FAILURE_LENGTH = 3000;

function failuresIn({ name, message, assertionResults }: FileReport): string[] {
  const ofTests = assertionResults.flatMap(({ fullName, failureMessages = [] }) =>
    failureMessages.map((failure) => `${fullName}\n${failure}`),
  );
  return [...(message ? [message] : []), ...ofTests].map(
    (failure) => `FAILED ${relative(ROOT, name)}: ${failure.slice(0, FAILURE_LENGTH)}`,
  );
}

async function runVitest(tiers: string[], args: string[], rig: string[] = []): Promise<Outcome> {
  const folder = await mkdtemp(join(tmpdir(), 'steady-report-'));
  const file = join(folder, 'report.json');
  const vitest = [
    ...[VITEST, 'run', '--passWithNoTests', ...tiers.map((tier) => `--project=${tier}`)],
    ...(args.some((arg) => arg.startsWith('--reporter')) ? [] : ['--reporter=default']),
    ...['--reporter=json', `--outputFile.json=${file}`, ...args],
  ];
  try {
    const [program = '', ...rest] = [...rig, process.execPath, ...vitest];
    const code = await exitCodeOf(program, rest);
    const report = existsSync(file) ? JSON.parse(await readFile(file, 'utf8')) : {};
    const { numPassedTests: passed = 0, numFailedTests: failed = 0, numPendingTests: skipped = 0 } = report;
    return { ok: code === 0, passed, failed, skipped, failures: (report.testResults ?? []).flatMap(failuresIn) };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

async function runInRig(tiers: string[], args: string[], samplesDebian13: boolean): Promise<Outcome[]> {
  await prepareRig();
  if (tiers.includes('cloud')) await prepareCloudGuest();
  const isOnDebian13 = process.argv.includes(DEBIAN_13_FLAG);
  const newer = [...(isOnDebian13 || samplesDebian13 ? await prepareDebian13() : []), WITH_LIBVIRTD];
  if (isOnDebian13) return [await runVitest(tiers, args, newer)];
  const outcome = await runVitest(tiers, args, [WITH_LIBVIRTD]);
  return samplesDebian13 ? [outcome, await runVitest(['libvirt'], DEBIAN_13_SAMPLE, newer)] : [outcome];
}

await runScript(async () => {
  const args = process.argv.slice(2).filter((arg) => arg !== DEBIAN_13_FLAG);
  const named: string[] = [];
  while (TIERS.includes(args[0] ?? '')) named.push(...args.splice(0, 1));
  const tiers = named.length > 0 ? named : TIERS;

  const obstacle = tiers.some(needsRig) ? rigObstacle() : undefined;
  if (obstacle && (inCi || named.length > 0)) throw new Error(`Cannot run the libvirt and cloud tiers: ${obstacle}.`);
  const inRig = obstacle ? [] : tiers.filter(needsRig);
  await ensurePackages(TEST_PACKAGES);
  if (tiers.some((tier) => tier !== 'unit' && tier !== 'vcsim')) await ensureClis(inCi ? 'all' : 'one');
  if (tiers.includes('vsphere') || tiers.includes('vcsim')) {
    await ensureGo();
    await mustRun(join(ROOT, 'test', 'vcsim', 'run'), ['--build']);
  }
  // The rig has no network to fetch the executable's runtime from.
  if (inRig.length > 0 && HOST && (inCi || process.env.STEADY_EXECUTABLE)) await ensureRuntime(HOST);

  // For the same reason the other tiers run beside the rig and not in it.
  const others = tiers.filter((tier) => !needsRig(tier));
  const outcomes = (
    await Promise.all([
      inRig.length > 0 ? runInRig(inRig, args, named.length === 0 && args.length === 0) : [],
      others.length > 0 ? runVitest(others, args) : [],
    ])
  ).flat();

  const total = (key: 'passed' | 'failed' | 'skipped'): number => outcomes.reduce((sum, each) => sum + each[key], 0);
  const ok = outcomes.every((outcome) => outcome.ok) && total('passed') > 0;
  if (!existsSync(REFERENCE)) {
    console.log(`
WARNING: there is no ${REFERENCE}, so these checks were SKIPPED:
  - that the sandbox answers as the recordings of Proxmox's own code do
  - that the sandbox and every request of the Proxmox driver fit Proxmox's API schema
  - that \`steady switch\` and \`adopt --state\` take over the states that the other providers really wrote
`);
  }
  // Runs go side by side, so the one that ends last would bury the other's failures.
  for (const failure of outcomes.flatMap((outcome) => outcome.failures)) console.log(`\n${failure}\n`);
  if (obstacle) console.log(`The libvirt and cloud tiers did not run: ${obstacle}.`);
  if (!ok && total('failed') === 0) console.log('The run failed outside any test, or no test matched: see above.');
  console.log(
    `${total('passed')} passed, ${total('failed')} failed${total('skipped') ? `, ${total('skipped')} skipped` : ''}`,
  );
  return ok ? 0 : 1;
});
