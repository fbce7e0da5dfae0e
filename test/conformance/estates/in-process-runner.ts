// Stands in for a CLI at a fraction of its cost. As there, each walk has a provider of its own.
import { Applier } from './in-process-apply.ts';
import { type Entry, Planner } from './in-process-plan.ts';
import { ProviderRun } from './provider-run.ts';
import type { Random } from './random.ts';
import type { Runner } from './runner.ts';

const copyOf = (state: Entry[]) => state.map((entry) => ({ ...entry }));

export function inProcessRunner(random: Random): Runner {
  let state: Entry[] = [];
  return {
    async plan(configuration, { replace = [], destroy } = {}) {
      const planner = new Planner(copyOf(state), configuration, random);
      let outcome = await ProviderRun.during((run) => planner.plan(run, replace));
      if (destroy && outcome.errors.length === 0) outcome = await ProviderRun.during((run) => planner.planDestroy(run));
      const applier = new Applier(planner.state, planner.changes, configuration);
      if (outcome.errors.length === 0 && applier.hasCycle) outcome.errors.push({ text: 'Cycle: in the apply' });
      return {
        ...outcome,
        isEmpty: planner.changes.length === 0 && !planner.rearranges,
        changes: async () => planner.changes.map(({ entry, declared, privateState, ...change }) => change),
        async apply() {
          const applied = await ProviderRun.during((run) => applier.apply(run, random));
          state = applier.state;
          return applied;
        },
      };
    },
    state: async () =>
      state.map(({ address, type, instance, deposed }) => ({ address, type, attributes: instance.state, deposed })),
    async taint(address) {
      state = state.map((entry) => (entry.address === address && !entry.deposed ? { ...entry, tainted: true } : entry));
    },
    async forget(address) {
      state = state.filter((entry) => entry.address !== address);
    },
    async backUp() {
      const saved = copyOf(state);
      return async () => {
        state = saved;
      };
    },
  };
}
