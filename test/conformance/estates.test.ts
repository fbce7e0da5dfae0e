// Generated lives of a whole configuration. docs/testing.md lists the variables that lengthen, pick and repeat them.
import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { buildIso } from '../../src/media/seed/iso.ts';
import { publish } from '../support/web-server.ts';
import { clis } from '../support/workspace.ts';
import { cliRunner } from './estates/cli-runner.ts';
import { inProcessRunner } from './estates/in-process-runner.ts';
import { Life, type Tally } from './estates/life.ts';
import { Random } from './estates/random.ts';
import type { Runner } from './estates/runner.ts';
import { platform } from './platform.ts';
import { isSpared } from './scenario.ts';

const { STEADY_SEED = '1', STEADY_STEPS, STEADY_CLI_STEPS, STEADY_LIVES, STEADY_PLANT, STEADY_TRACE } = process.env;
/** Proxmox hands one life's freed ids to another. On vSphere, one's unreadable VM stops another's deletions. */
const LIVES_AT_ONCE = platform.name === 'libvirt' ? 3 : 1;
const SECONDS = Number(process.env.STEADY_SECONDS ?? Number.POSITIVE_INFINITY);
const MOST_FAILURES = STEADY_PLANT ? 1 : Number(process.env.STEADY_FAILURES ?? 5);

const urlsOf = (files: [string, Uint8Array][]) => Promise.all(files.map(async (file) => (await publish(...file)).url));
const rawDisk = (text: string) => Buffer.concat([Buffer.alloc(512), Buffer.from(text)], 2 ** 20);
const diskImages = await urlsOf(['one', 'two'].map((name) => [`${name}.raw`, rawDisk(name)]));
const isoImages = await urlsOf(['one', 'two'].map((name) => [`${name}.iso`, buildIso(name, { readme: name })]));

/** Begins lives until they have taken so many steps. */
async function liveFor(steps: number, title: string, runnerFor: (life: number) => Promise<Runner>) {
  const tally: Tally = { steps: 0, plans: 0, applied: 0, refused: 0, failed: 0, lives: 0, destroyed: 0 };
  const chosen = STEADY_LIVES?.split(',').map(Number);
  const failures: Error[] = [];
  const start = performance.now();
  const elapsed = () => Math.round((performance.now() - start) / 1000);
  const goesOn = () =>
    (chosen ? chosen.length > 0 : tally.steps < steps && elapsed() < SECONDS) && failures.length < MOST_FAILURES;

  async function liveInTurn() {
    const spare = await platform.data.spareStorage(`spare-${randomBytes(3).toString('hex')}`);
    while (goesOn()) {
      const number = chosen?.shift() ?? tally.lives;
      tally.lives++;
      let labels = 0;
      const supplies = {
        prefix: `e${randomBytes(3).toString('hex')}-`,
        label: (kind: string) => `${kind}${++labels}`,
        storages: [...platform.storages, spare.name],
        diskImages,
        isoImages,
      };
      const life = new Life(await runnerFor(number), new Random(`${STEADY_SEED} ${number}`), supplies, spare, tally);
      const heading = `Seed ${STEADY_SEED}, life ${number}, ${title}`;
      await life.live().then(
        () => STEADY_TRACE && console.log(`${heading}:\n${life.log.join('\n')}`),
        (error) => {
          console.error(`${heading} broke a promise. ${error.message}\n${life.log.join('\n')}\n${life.hcl}\n`);
          failures.push(error);
        },
      );
    }
  }

  await Promise.all(Array.from({ length: Math.min(LIVES_AT_ONCE, Math.ceil(steps / 40)) }, liveInTurn));
  const figures = Object.entries(tally).filter(([name]) => STEADY_TRACE || !name.includes(':'));
  const seconds = elapsed();
  console.log(
    `${platform.name}, seed ${STEADY_SEED}, ${title}: ${JSON.stringify({ ...Object.fromEntries(figures), seconds })}`,
  );
  if (failures.length > 0) throw failures[0];
  expect(tally.applied, 'plans that were applied').toBeGreaterThan(tally.plans / 4);
}

function define(title: string, steps: number, runnerFor: (life: number) => Promise<Runner>) {
  test.skipIf(steps === 0)(`generated estates lose no data, ${title}`, { timeout: 600_000 + steps * 5000 }, () =>
    liveFor(steps, title, runnerFor),
  );
}

define('through the CLIs', Number(STEADY_CLI_STEPS ?? (isSpared('libvirt vsphere') ? 0 : 30)), (life) =>
  cliRunner(clis[life % clis.length]),
);
define('in process', Number(STEADY_STEPS ?? 30), async (life) =>
  inProcessRunner(new Random(`order ${STEADY_SEED} ${life}`)),
);
