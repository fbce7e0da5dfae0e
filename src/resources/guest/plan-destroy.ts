// The plan for a guest that goes, be it for good or to be replaced.

import { type Condemned, protectedProblem } from '../../lifecycle/destroy.ts';
import { reportProblems } from '../../lifecycle/diagnostics.ts';
import { forecastDestruction } from '../../lifecycle/forecast.ts';
import { lossesOfDestruction, lossOfVolume } from '../../lifecycle/stakes.ts';
import type { Call } from '../../plugin/api.ts';
import { reportLookUps } from '../look-ups.ts';
import { announceDestruction } from './announce.ts';
import { contextOf, type GuestResource, subjectOf } from './state.ts';

export async function planDestruction(
  resource: GuestResource,
  guest: Condemned,
  isReplaced: boolean,
  call: Call,
): Promise<void> {
  const { session, kind } = resource;
  const { ledger } = session;
  const party = { key: guest.uuid, subject: subjectOf(resource, { name: guest.name }) };
  const { subject } = party;
  if (guest.isProtected) return void reportProblems(call, [protectedProblem(kind.noun)], subject);

  ledger.vacate(guest.id);
  if (isReplaced) ledger.replaced.add(guest.uuid);
  const losses = lossesOfDestruction(guest, (reference, id) => session.namesVolume(reference, id));
  if (reportProblems(call, ledger.lose(party, losses), subject) || !guest.uuid) return;
  await reportLookUps(session, call, subject, async (task) => {
    const foreseen = await forecastDestruction(contextOf(resource), guest, isReplaced, task);
    if (!foreseen) return [];
    announceDestruction(call, subject, foreseen);
    // With force_destroy, more can go than the guest owns.
    const forced = [...foreseen.slots].filter(([slot, id]) => id !== '' && guest.volumes[slot] !== id);
    return [
      ...foreseen.problems,
      ...ledger.lose(
        party,
        forced.map(([slot, id]) => lossOfVolume(slot, id)),
      ),
    ];
  });
}
