// What becomes of the old provider's resources that are no guests. Pure.

import { OTHER_PROVIDER_TYPES } from '../../resources/guest/other-providers.ts';
import { block, Reference } from './hcl.ts';
import type { StateInstance } from './state-file.ts';

/** Files that guests read or write. Deleting such a resource's block would delete the file under the guest. */
const FILES_OF_GUESTS =
  /^(libvirt_(volume|cloudinit_disk|ignition|combustion)|proxmox_(virtual_environment_)?(download_file|file|oci_image)|proxmox_(cloud_init_disk|storage_iso|lxc_disk)|vsphere_(virtual_disk|file))$/;

/** Each is a list of blocks' addresses. */
export interface Others {
  readonly forgotten: readonly string[];
  readonly staying: readonly string[];
}

export function blocksOf(instances: readonly StateInstance[]): string[] {
  return [...new Set(instances.map((each) => each.block))];
}

/** Of the providers that `guests` come from. */
export function othersBeside(guests: readonly StateInstance[], all: readonly StateInstance[]): Others {
  const others = all.filter(
    ({ type, provider }) => !OTHER_PROVIDER_TYPES.includes(type) && guests.some((guest) => guest.provider === provider),
  );
  return {
    forgotten: blocksOf(others.filter(({ type }) => FILES_OF_GUESTS.test(type))),
    staying: blocksOf(others.filter(({ type }) => !FILES_OF_GUESTS.test(type))),
  };
}

export function removedBlocks({ forgotten }: Others): string {
  const keep = block(['lifecycle'], { destroy: false });
  return forgotten.map((from) => `\n${block(['removed'], { from: new Reference(from) }, keep)}\n`).join('');
}

/** A block that still has a guest which was left out has to stay. */
export function adviceOn(moved: readonly StateInstance[], all: readonly StateInstance[], others: Others): string[] {
  const left = blocksOf(
    all.filter(
      (each) => OTHER_PROVIDER_TYPES.includes(each.type) && !moved.some(({ address }) => address === each.address),
    ),
  );
  const list = (blocks: readonly string[]): string => blocks.map((each) => `\n       ${each}`).join('');
  const done = [...blocksOf(moved).filter((each) => !left.includes(each)), ...others.forgotten];
  const staying = [...left, ...others.staying];
  return [
    ...(done.length > 0
      ? [
          `Delete these blocks and no others, and point what refers to them at the new resources or at ids:${list(done)}`,
        ]
      : []),
    ...(staying.length > 0
      ? [`Keep these with the old provider. Deleting one of them destroys what it stands for:${list(staying)}`]
      : []),
  ];
}
