import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Activity } from '../../../src/lifecycle/activity.ts';
import { Ledger } from '../../../src/lifecycle/ledger.ts';
import { awaitingReplacements } from '../../../src/lifecycle/preflight.ts';

const MISSING = { path: ['image'], message: 'There is no such volume.', missing: { kind: 'volume', name: 'os' } };

test.each([
  ['after a guest was destroyed is looked for again once it is whole', true, ['absent', 'whole'], []],
  ['in a plan is an error at once', false, ['absent'], [MISSING]],
])('a source that is missing %s', async (_, hasDestroyedGuest, expectedLooks, expectedProblems) => {
  const session = { activity: new Activity(), ledger: Object.assign(new Ledger(Object.is), { hasDestroyedGuest }) };
  let image = 'absent';
  const upload = session.activity.during(async () => {
    for (const stage of ['half made', 'whole']) image = await sleep(300, stage);
  });
  const looks = [];
  const look = async () => (looks.push(image) && image === 'absent' ? [MISSING] : []);
  const problems = await session.activity.during(() =>
    awaitingReplacements(session, look, new AbortController().signal),
  );
  await upload;
  expect([looks, problems]).toEqual([expectedLooks, expectedProblems]);
});
