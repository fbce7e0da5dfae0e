// Usage: npm run test:planted -- [PLATFORM] [PART OF A BUG'S NAME]
// Plants each known bug in turn, and fails unless the generated histories catch it by the expected check.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { BUGS_BY_TEST } from '../test/conformance/histories/planted-bugs.ts';
import { ROOT } from './lib/paths.ts';

const [platform, wanted = ''] = process.argv.slice(2);
/** Each on the platform where it is quickest. A run ends at its first failure. */
const RUNS = {
  histories: { title: 'generated histories', tier: platform ?? 'proxmox', env: { STEADY_STEPS: '1000' } },
  estates: { title: 'in process', tier: platform ?? 'libvirt', env: { STEADY_STEPS: '3000', NO_BOOT: '1' } },
};

for (const file of ['histories', 'estates'] as const) {
  const { title, tier, env } = RUNS[file];
  const args = [...process.execArgv, join(ROOT, 'scripts', 'test.ts'), tier, `conformance/${file}`, '-t', title];
  for (const [name, { caughtBy, seed = 1 }] of Object.entries(BUGS_BY_TEST[file])) {
    if (!name.includes(wanted)) continue;
    const { status, stdout, stderr } = spawnSync(process.execPath, args, {
      env: {
        ...env,
        STEADY_THOROUGH: '1',
        STEADY_SEED: String(seed),
        ...process.env,
        STEADY_PLANT: name,
        NO_COLOR: '1',
      },
      encoding: 'utf8',
      maxBuffer: 2 ** 28,
    });
    const failures = stderr.split('\n').filter((line) => line.startsWith('AssertionError: '));
    if (status !== 0 && failures.some((line) => line.includes(caughtBy))) {
      console.log(`Caught by "${caughtBy}" within ${/"steps":(\d+)/.exec(stdout)?.[1]} steps: ${name}`);
    } else {
      console.error(`${stdout}${stderr}\nNot caught by "${caughtBy}": ${name}`);
      process.exitCode = 1;
    }
  }
}
