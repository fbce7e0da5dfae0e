// Usage: npm run bench -- [--platforms LIST] [--sizes LIST] [--measures LIST] [--forms LIST] [--rounds N] [--against PATH]
// Measures the provider through a real CLI, on platforms of its own. See docs/performance.md.
import { spawnSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { availableParallelism, cpus, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { PLATFORM_NAMES, type PlatformName } from '../src/schema/provider-fields.ts';
import { BEDS } from './bench/beds/index.ts';
import { addTemplates, openProxmox, TEMPLATES } from './bench/beds/proxmox.ts';
import { measureClones } from './bench/clones.ts';
import { type Contestant, cloneInputs, FORMS, installRival, installSteady } from './bench/contestants.ts';
import { Fleet } from './bench/fleet.ts';
import { type Launch, measureLaunch } from './bench/launch.ts';
import { measureLife, measureRemoteClones, measureSinglePlan } from './bench/operations.ts';
import { type Choice, measurePlans, PLAN_MEASURES } from './bench/plans.ts';
import type { Setup } from './bench/project.ts';
import { HEADER } from './bench/report.ts';
import { ensureClis } from './lib/clis.ts';
import { ensureRigPackages, isInRig, rigObstacle, WITH_LIBVIRTD } from './lib/libvirt-rig.ts';
import { chosen } from './lib/options.ts';
import { mustRun, runScript } from './lib/programs.ts';
import { ensureGo } from './lib/tools.ts';
import { HOST } from './release/compile.ts';

const MEASURES = [...PLAN_MEASURES, 'single', 'remote', 'life', 'clones', 'launch'];
/** Enough for a slope, at little cost. */
const SIZES_WITHOUT_AGENT = [10, 100];

function counts(option: string, text: string): number[] {
  if (!/^[1-9]\d*(,[1-9]\d*)*$/.test(text)) throw new Error(`--${option} takes whole numbers above zero.`);
  return [...new Set(text.split(',').map(Number))].sort((a, b) => a - b);
}

async function measurePlatform(setup: Setup, platform: PlatformName, choice: Choice): Promise<void> {
  if (platform === 'libvirt' && !isInRig()) {
    const obstacle = rigObstacle();
    if (obstacle) return console.error(`libvirt was left out: ${obstacle}.`);
    await ensureRigPackages();
    const again = [...process.execArgv, ...process.argv.slice(1), '--platforms=libvirt'];
    return mustRun(WITH_LIBVIRTD, [process.execPath, ...again]);
  }
  if (platform === 'vsphere') await ensureGo();
  const { open, requestsPerVm } = BEDS[platform];
  const measure = (label: string, fleet: Fleet, target = requestsPerVm, what = choice): Promise<void> =>
    measurePlans(setup, label, fleet, target, what).finally(() => fleet.bed.close());
  if (platform !== 'proxmox') return measure(platform, new Fleet(await open()));
  const bed = await openProxmox();
  await addTemplates(bed.sandbox);
  await measure(platform, new Fleet(bed, 'clone', cloneInputs(TEMPLATES[0])));
  if (choice.measures.includes('requests')) {
    const requestsOnly = { sizes: SIZES_WITHOUT_AGENT, measures: ['requests'], rounds: 1 };
    await measure('proxmox without agents', new Fleet(await openProxmox(false)), 1, requestsOnly);
  }
}

async function measureOperations(setup: Setup, { measures, sizes, rounds }: Choice): Promise<void> {
  if (measures.includes('single')) await measureSinglePlan(setup);
  if (measures.includes('remote')) await measureRemoteClones(setup, rounds);
  if (measures.includes('life')) for (const size of sizes) await measureLife(setup, size);
  if (measures.includes('clones')) for (const form of setup.forms) await measureClones(setup, form);
}

function launchesOf({ name, command }: Contestant): Launch[] {
  const uncached = { name: 'script without cached bytecode', command, env: { NODE_DISABLE_COMPILE_CACHE: '1' } };
  return [{ name, command }, ...(name === 'script' ? [uncached] : [])];
}

await runScript(async () => {
  const text = { type: 'string' } as const;
  const options = { platforms: text, sizes: text, measures: text, forms: text, rounds: text, against: text };
  const { values } = parseArgs({ options });
  const platforms = chosen('platforms', values.platforms, PLATFORM_NAMES);
  const measures = chosen('measures', values.measures, MEASURES);
  const formNames = chosen('forms', values.forms, HOST ? FORMS : FORMS.slice(0, 1));
  const [rounds = 1] = counts('rounds', values.rounds ?? '1');
  const choice = { measures, rounds, sizes: counts('sizes', values.sizes ?? '100,1000') };
  if (process.platform !== 'linux') throw new Error('The benchmark reads /proc, so it needs Linux.');

  const [cli = ''] = Object.values(await ensureClis('one'));
  const scratch = await mkdtemp(join(tmpdir(), 'steady-bench-'));
  try {
    // npm runs a script in the project's root, wherever it was called.
    const against = values.against === undefined ? undefined : resolve(process.env.INIT_CWD ?? '', values.against);
    const rival = against === undefined ? undefined : await installRival(against, scratch);
    const forms = await Promise.all(formNames.map((form) => installSteady(form, scratch)));
    const setup = { cli, scratch, forms, rival };
    if (!isInRig()) {
      const [version] = spawnSync(cli, ['version'], { env: forms[0]?.env, encoding: 'utf8' }).stdout.split('\n');
      console.log(`${version}, Node ${process.version}, ${availableParallelism()} × ${cpus()[0]?.model}\n\n${HEADER}`);
    }
    if (PLAN_MEASURES.some((measure) => measures.includes(measure))) {
      for (const platform of platforms) await measurePlatform(setup, platform, choice);
    }
    if (isInRig()) return 0;
    if (platforms.includes('proxmox')) await measureOperations(setup, choice);
    if (measures.includes('launch')) await measureLaunch(scratch, forms.flatMap(launchesOf));
    return 0;
  } finally {
    if (process.env.KEEP) console.error(`Kept the projects in ${scratch}`);
    else await rm(scratch, { recursive: true, force: true });
  }
});
