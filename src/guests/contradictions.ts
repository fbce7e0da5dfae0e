// Inputs that cannot go together, for any kind of guest.

import { IP_FAMILIES, staticAddress } from '../schema/addresses.ts';
import type { Inputs } from '../schema/inputs.ts';
import { inputAt, isUnknown } from '../schema/inputs.ts';
import type { Path, Problem } from '../schema/problem.ts';
import { listInWords } from '../schema/problem.ts';
import { parseSlot } from '../schema/slots.ts';
import type { Intent } from './kind.ts';
import type { Layout } from './layout.ts';
import type { BySlot, Link } from './spec.ts';
import { devicesIn } from './spec.ts';

/** Collects the contradictions in one configuration. */
export class Contradictions {
  readonly problems: Problem[] = [];

  constructor(private readonly written: Inputs) {}

  refuse(path: Path, message: string): void {
    this.problems.push({ path, message });
  }

  isSet(path: Path): boolean {
    const value = inputAt(this.written, path);
    return value !== null && value !== false && !isUnknown(value);
  }

  atMostOne(at: Path, names: readonly string[]): void {
    const given = names.filter((name) => this.isSet([...at, name]));
    if (given.length > 1)
      this.refuse([...at, ...given.slice(-1)], `${listInWords(given)} cannot go together. Keep one.`);
  }

  /** `buses` are those of the devices that `remove` can name. */
  checkCommon(layout: Layout, { declared, policy }: Intent, buses: readonly string[]): void {
    for (const [key, twin] of layout.secrets) {
      if (this.isSet(twin)) this.atMostOne(twin.slice(0, -1), [...key.split('.').slice(-1), ...twin.slice(-1)]);
    }
    for (const input of policy.rebuild_on.filter((each) => policy.replace_on.includes(each))) {
      this.refuse(['rebuild_on'], `replace_on lists "${input}" too. Keep it in one of the two.`);
    }
    if (declared.vm.template && declared.vm.power === 'on') {
      this.refuse(['power'], 'A template is never started. Remove power, or set template = false.');
    }
    this.#checkNics(devicesIn<Partial<Link>>(declared, 'nics'));
    for (const slot of policy.remove) {
      const place = layout.placesIn(declared).find((each) => each.slot === slot);
      if (!buses.includes(parseSlot(slot).bus)) {
        this.refuse(['remove'], `${JSON.stringify(slot)} is not a slot. Write one such as "net1" or "${buses[0]}1".`);
      } else if (place) {
        this.refuse(['remove'], `${layout.labelOf(place)} is both declared and removed. Keep one of the two.`);
      }
    }
  }

  #checkNics(nics: BySlot<Partial<Link>>): void {
    const macs = new Map<string, string>();
    for (const [slot, nic] of Object.entries(nics)) {
      const twin = macs.get(nic.mac ?? '');
      if (twin)
        this.refuse(['nics', slot, 'mac'], `${twin} has this MAC too. Give each NIC its own, or leave it unset.`);
      if (nic.mac) macs.set(nic.mac, slot);
      for (const family of IP_FAMILIES) {
        const address = nic[`${family}.address`];
        if (nic[`${family}.gateway`] && address !== undefined && !staticAddress(address))
          this.refuse(
            ['nics', slot, family, 'gateway'],
            'A gateway goes with a static address. Remove it, or give one.',
          );
      }
    }
  }
}
