// Bugs of the kinds that users report of other providers. `npm run test:planted` shows that the histories catch each.

export interface PlantedBug {
  file: string;
  sound: string;
  faulty: string;
  /** Part of the message of the check that must fail. */
  caughtBy: string;
}

export const PLANTED_BUGS: Record<string, PlantedBug> = {
  'refresh respells a size': {
    file: 'src/reconcile/record.ts',
    sound: '}, unsealed);',
    faulty: "}, unsealed.memory ? withStoredSetting(unsealed, vm, { part: 'vm', slot: '' }, 'memory') : unsealed);",
    caughtBy: 'the second plan',
  },
  'every update stops the guest': {
    file: 'src/lifecycle/update.ts',
    sound: '(fresh.lastChange.restarts === true || !fresh.endsRunning)',
    faulty: '(fresh.changes.length > 0 || fresh.lastChange.restarts === true || !fresh.endsRunning)',
    caughtBy: 'the restart is as announced',
  },
  'the plan ignores unknown inputs': {
    file: 'src/reconcile/plan.ts',
    sound: 'const isOpen = mayDisrupt(vm, configuration) || ',
    faulty: 'const isOpen = ',
    caughtBy: 'inconsistent final plan',
  },
  'a foreign disk is removed as drift': {
    file: 'src/reconcile/device-actions.ts',
    sound: "return said ? 'occupied' : 'foreign';",
    faulty: "return said ? 'occupied' : 'remove';",
    caughtBy: 'the foreign disk',
  },
  'removing a line keeps its value': {
    file: 'src/reconcile/compare.ts',
    sound: 'said?.[key] ?? restored ?? found?.[key]',
    faulty: "said?.[key] ?? (key === 'power' ? restored : undefined) ?? found?.[key]",
    caughtBy: 'history against',
  },
};

/** A Vite plugin that plants one bug as the source is loaded, so that no file is ever edited. */
export function planting(name: string) {
  const { file, sound, faulty } = PLANTED_BUGS[name];
  return {
    name: 'planted bug',
    enforce: 'pre' as const,
    transform: (code: string, id: string) => (id.endsWith(`/${file}`) ? code.replace(sound, () => faulty) : undefined),
  };
}
