// How many requests a no-op plan makes, counted where they arrive.
import { afterAll, expect, test } from 'vitest';
import { BEDS } from '../../scripts/bench/beds/index.ts';
import { Fleet } from '../../scripts/bench/fleet.ts';
import type { GuestRef } from '../../src/guests/observation.ts';
import type { PlatformName } from '../../src/schema/provider-fields.ts';

const { open, requestsPerVm } = BEDS[process.env.STEADY_PLATFORM as PlatformName];
/** Other tests share the libvirt daemon, and each pool that one makes meanwhile takes requests to describe. */
const NOISE = process.env.STEADY_PLATFORM === 'libvirt' ? 10 : 0;
const fleet = new Fleet(await open(), 'counted');
afterAll(() => fleet.bed.close());

/** A pause on a busy machine splits a batch of reads, so the best of three plans counts. */
async function fewestRequests(vms: number) {
  const plans = [await fleet.plan(vms), await fleet.plan(vms), await fleet.plan(vms)];
  expect(plans.flatMap(({ changed }) => changed)).toEqual([]);
  return Math.min(...plans.map(({ requests }) => requests));
}

test('a plan costs a fixed number of requests for each VM in it, and still sees drift', async () => {
  await fleet.growTo(1);
  const alone = await fleet.plan(1);
  await fleet.growTo(32);
  expect((await fleet.plan(1)).requests, 'one VM of a fleet').toBeLessThanOrEqual(alone.requests + NOISE);

  const [few, many] = [await fewestRequests(16), await fewestRequests(32)];
  expect((many - few - NOISE) / 16).toBeLessThanOrEqual(requestsPerVm);

  await fleet.bed.disturb(fleet.vms[30].state as unknown as GuestRef);
  expect((await fleet.plan(32)).changed).toEqual([30]);
});
