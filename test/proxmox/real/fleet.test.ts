// Races in pvedaemon show only under load. STEADY_ROUNDS sets the number of rounds.
import { expect } from 'vitest';
import { platform } from '../../conformance/platform.ts';
import { scenario, view } from '../../conformance/scenario.ts';

const ROUNDS = Number(process.env.STEADY_ROUNDS ?? 5);

scenario(
  '30 VMs are made and destroyed at the default parallelism, round after round',
  async (s) => {
    const golden = await s.template({ cpus: 1, memoryMiB: 64 });
    const names = Array.from({ length: 30 }, (_, at) => s.name(`fleet${at}`));
    await s.write(`resource "steady_cloned_vm" "vm" {
      for_each = toset(${JSON.stringify(names)})
      name     = each.key
      clone    = { vm = "${golden}" }
      agent    = false
    }`);
    for (let round = 1; round <= ROUNDS; round++) {
      await s.tf.apply();
      const last = await view(names.at(-1));
      expect(last.running).toBe(true);
      await s.tf.destroy();
      expect([await platform.view(names.at(-1)), await platform.volumeExists(last.disks.scsi0.volume)]).toEqual([
        undefined,
        false,
      ]);
      console.log(`Round ${round} of ${ROUNDS} passed.`);
    }
  },
  { oneCli: true, timeout: ROUNDS * 900_000 },
);
