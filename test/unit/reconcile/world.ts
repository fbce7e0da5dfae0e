// The reconciler against an ideal platform held in memory, so that a test can narrate successive writers.
import { readConfiguration } from '../../../src/guests/configuration.ts';
import type { Observation } from '../../../src/guests/observation.ts';
import type { Rules } from '../../../src/guests/rules.ts';
import { vmKind } from '../../../src/guests/vm/kind.ts';
import { type Part, type VmSpec, vmLayout } from '../../../src/guests/vm/spec.ts';
import { adopt, blankGuest, importedGuest, newGuest } from '../../../src/reconcile/baseline.ts';
import type { KnownGuest } from '../../../src/reconcile/known-guest.ts';
import { mergeObservation } from '../../../src/reconcile/merge-observation.ts';
import { planGuest } from '../../../src/reconcile/plan.ts';
import { inputsInState, whileApplying } from '../../../src/reconcile/record.ts';
import { fromPrivateState, toPrivateState } from '../../../src/resources/guest/private-state.ts';
import { type Inputs, withInput } from '../../../src/schema/inputs.ts';

const LIVE = ['name', 'description', 'tags', 'size', 'network', 'iso', 'libvirt.graphics.password', 'cloud_init.user'];

const table = (part: Part) =>
  Object.fromEntries(
    [...vmLayout.fieldsAt(part)]
      .filter(([key, field]) => ['setting', 'sticky'].includes(field.role) && !/^(proxmox|vsphere)\./.test(key))
      .map(([key]) => [key, { impact: LIVE.includes(key) ? 'live' : 'restart' } as const]),
  );

export const rules: Rules = {
  kind: vmKind,
  platform: 'libvirt',
  vm: {
    ...table('vm'),
    cpus: {
      impact: { when: 'upwards', live: ({ from, to, running }) => to > from && Number(to) <= running.vm.max_cpus },
    },
    cpu_sockets: {
      impact: 'restart',
      check: (sockets, { desired }) => (desired.vm.cpus % Number(sockets) ? 'This must divide cpus.' : undefined),
    },
  },
  devices: {
    disks: {
      add: { when: 'on SCSI', live: ({ slot }) => slot.startsWith('scsi') },
      remove: { when: 'on SCSI', live: ({ slot }) => slot.startsWith('scsi') },
      fields: table('disks'),
    },
    nics: { add: 'live', remove: 'live', fields: table('nics') },
  },
  seedSlot: (taken) => ['ide2', 'ide3'].find((slot) => !taken.includes(slot)),
};

export class World {
  stored: VmSpec = blankGuest(rules, false).stored;
  running?: VmSpec;
  vm: KnownGuest;
  #serial = 0;

  constructor(origin: 'new' | 'clone' | 'import', found: Inputs = {}) {
    this.vm = blankGuest(rules, false);
    this.apply({ ...found, power: 'off' });
    this.vm =
      origin === 'import'
        ? importedGuest(rules, false, this.#seen())
        : newGuest(rules, origin === 'clone', this.#seen());
  }

  #seen(): Observation {
    // Like a seed, first-boot settings cannot be read back.
    const told = (spec: VmSpec) => ({ ...spec, vm: { ...spec.vm, 'cloud_init.user': undefined } });
    const [stored, running] = [told(this.stored), told(this.running ?? this.stored)];
    return {
      id: '1',
      uuid: 'u',
      host: 'h',
      power: this.running ? 'on' : 'off',
      stored,
      running,
      boot: '',
      borrowed: [],
      marks: {},
      facts: {},
    };
  }

  /** Someone else sets or removes parts of the stored definition, such as `disks.scsi1`. */
  outside(edits: Record<string, unknown>) {
    for (const [path, value] of Object.entries(edits)) {
      const [part, ...rest] = path.split('.');
      this.stored = withInput(this.stored, part === 'vm' ? [part, rest.join('.')] : [part, ...rest], value) as VmSpec;
    }
  }

  refresh() {
    const saved = JSON.parse(JSON.stringify(toPrivateState(this.vm)));
    const { volumes, marks, pending } = this.vm;
    this.vm = mergeObservation(
      fromPrivateState(saved, rules, this.vm.inherits, { volumes, marks, pending }),
      this.#seen(),
    );
    return inputsInState(this.vm);
  }

  plan(inputs: Inputs) {
    this.refresh();
    const configuration = readConfiguration(vmKind, inputs, this.vm.applied);
    const vm = adopt(this.vm, configuration);
    const plan = planGuest(vm, configuration);
    const steps = plan.changes.map(({ action, path }) => `${action} ${path.join('.')}`);
    const errors = [...configuration.problems, ...plan.problems].map(
      ({ path, message }) => `${path.join('.')}: ${message}`,
    );
    return { ...plan, vm, configuration, steps, errors };
  }

  apply(inputs: Inputs) {
    const plan = this.plan(inputs);
    if (plan.errors.length > 0) throw new Error(plan.errors.join('\n'));
    const fill = (family: 'disks' | 'nics', make: (device: never) => object) =>
      Object.fromEntries(
        Object.entries(plan.desired[family]).map(([slot, device]) => [slot, { ...device, ...make(device as never) }]),
      );
    this.stored = {
      ...plan.desired,
      disks: fill('disks', ({ kind, volume, attach }: VmSpec['disks'][string]) => ({
        volume: kind === 'volume' ? volume || attach || `volume${++this.#serial}` : '',
      })),
      nics: fill('nics', ({ mac }: VmSpec['nics'][string]) => ({
        mac: mac || `02:00:00:00:00:${10 + this.#serial++}`,
      })),
    };
    if (plan.deferred.length === 0) this.running = plan.endsRunning ? this.stored : undefined;
    const written = mergeObservation(whileApplying(plan.vm, plan.configuration, plan), this.#seen(), plan.desired);
    this.vm = { ...written, applied: plan.configuration.inputs };
    const again = this.plan(inputs).steps;
    if (again.length > 0) throw new Error(`The second plan is not empty: ${again}`);
    return plan.steps;
  }
}
