// The next configuration while it is being edited, with what a user could look up meanwhile.
import type { Json } from '../../support/cli-output.ts';
import {
  type Block,
  type Configuration,
  type Declared,
  declaredIn,
  dependenciesOf,
  isGuest,
  mapReferences,
  nameOf,
  type Reference,
  referencesIn,
  withoutIndex,
} from './configuration.ts';
import type { Random } from './random.ts';
import type { Stored } from './runner.ts';

export interface Supplies {
  /** Of every name on the platform. */
  prefix: string;
  /** Short, and never given before in this life. */
  label(kind: string): string;
  storages: string[];
  /** URLs. */
  diskImages: string[];
  isoImages: string[];
}

export const SLOTS = ['scsi0', 'scsi1', 'scsi2', 'scsi3'];

/** An entry of `disks` that gives the VM a disk of its own. */
export const isOwn = (entry: Json) => entry.attach === undefined && entry.iso === undefined;

export class Draft {
  readonly configuration: Configuration;
  /** For `-replace`. */
  readonly replace: string[] = [];
  readonly taint: string[] = [];

  constructor(
    { blocks }: Configuration,
    private readonly state: Stored[],
    readonly random: Random,
    readonly supplies: Supplies,
  ) {
    this.configuration = { blocks: structuredClone(blocks), moved: [], imports: [] };
  }

  all(type?: string) {
    return declaredIn(this.configuration.blocks).filter((each) => !type || each.type === type);
  }

  get guests() {
    return this.all().filter(isGuest);
  }

  /** A VM that is no template. */
  anyVm(accepts: (vm: Declared) => unknown = () => true) {
    return this.random.pick(this.guests.filter((vm) => !vm.inputs.template && accepts(vm)));
  }

  anyDisk(accepts: (entry: Json, vm: Declared, slot: string) => unknown) {
    const all = this.guests.flatMap((vm) =>
      Object.entries<Json>(vm.inputs.disks).map(([slot, entry]) => ({ vm, slot, entry })),
    );
    return this.random.pick(all.filter(({ entry, vm, slot }) => accepts(entry, vm, slot)));
  }

  /** A disk of a VM's own that exists, with its id. */
  anyVolume() {
    const disk = this.anyDisk((entry, vm, slot) => isOwn(entry) && this.stored(vm.address, 'volumes', slot));
    return disk && { ...disk, id: this.stored(disk.vm.address, 'volumes', disk.slot) };
  }

  freeSlot(vm: Declared | undefined) {
    const isTaken = (slot: string) =>
      vm.inputs.disks[slot] || vm.inputs.remove?.includes(slot) || this.stored(vm.address, 'volumes', slot);
    return vm && this.random.pick(SLOTS.filter((slot) => !isTaken(slot)));
  }

  stored(address: string, ...path: string[]): Json {
    const former = this.configuration.moved.find(({ to }) => [address, withoutIndex(address)].includes(to));
    const at = former ? former.from + address.slice(former.to.length) : address;
    const entry = this.state.find((each) => each.address === at && !each.deposed);
    return path.reduce((value, key) => value?.[key], entry?.attributes) ?? undefined;
  }

  add(type: string, kind: string, inputs: (name: string) => Json): Block {
    const label = this.supplies.label(kind);
    const block = { type, label, instances: [inputs(`${this.supplies.prefix}${label}`)] };
    this.configuration.blocks.push(block);
    return block;
  }

  mayRefer(from: Block | undefined, to: Block) {
    return !from || (from !== to && !dependenciesOf(to, this.configuration).includes(nameOf(from)));
  }

  /** A reference, or its value written out, of which the CLI cannot tell that it depends on anything. */
  refer(from: Block | undefined, target: Declared, ...path: string[]): Reference | string | undefined {
    const stored = this.stored(target.address, ...path);
    const literal = path[0] === 'name' && (stored || this.random.chance(0.1)) ? target.inputs.name : stored;
    const mayRefer = this.mayRefer(from, target.block);
    return mayRefer && (!literal || this.random.chance(0.65)) ? { $to: target.address, path } : literal;
  }

  nameVm(from: Block | undefined, vm: Declared) {
    return this.refer(from, vm, this.random.pick(['id', 'id', 'name']));
  }

  rewriteReferences(replace: (reference: Reference) => Json) {
    for (const { inputs } of this.all()) Object.assign(inputs, mapReferences(inputs, replace));
  }

  /** With `cascades`, its snapshots go too, as do the entries of `disks` that attach or mount it. */
  remove(target: Declared, cascades: boolean) {
    const { address, block, inputs } = target;
    const names = (value: Json) =>
      value && (value.$to === address || [this.stored(address, 'id'), inputs.name].includes(value));
    if (cascades) {
      for (const snapshot of this.all('steady_snapshot')) if (names(snapshot.inputs.vm)) this.remove(snapshot, false);
      for (const { disks } of this.guests.map((vm) => vm.inputs)) {
        for (const slot of Object.keys(disks)) if (names(disks[slot].attach ?? disks[slot].iso)) delete disks[slot];
      }
    }
    block.instances = block.instances.filter((each) => each !== inputs);
    this.configuration.blocks = this.configuration.blocks.filter(({ instances }) => instances.length > 0);
  }

  /** Writes out the references that lead nowhere now. False if one has no value to write. */
  settle() {
    const leadsNowhere = ({ $to, path: [attribute, slot] }: Reference) => {
      const inputs = this.all().find(({ address }) => address === $to)?.inputs;
      return !inputs || (attribute === 'volumes' && !(inputs.disks[slot] && isOwn(inputs.disks[slot])));
    };
    this.rewriteReferences((each) => (leadsNowhere(each) && this.stored(each.$to, ...each.path)) || each);
    const { blocks, imports } = this.configuration;
    const addresses = [...this.replace, ...imports.map(({ to }) => to)];
    return (
      !referencesIn(blocks).some(leadsNowhere) &&
      !blocks.some((block) => dependenciesOf(block, this.configuration).includes(nameOf(block))) &&
      addresses.every((address) => this.all().some((each) => each.address === address))
    );
  }
}
