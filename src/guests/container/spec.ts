// The types of a container's spec, derived from its fields.

import type { Settings } from '../../schema/field.ts';
import { Layout } from '../layout.ts';
import type { BySlot } from '../spec.ts';
import { containerFields } from './fields.ts';

const families = {
  mounts: containerFields.mounts,
  nics: containerFields.nics,
  devices: containerFields.devices,
  environment: containerFields.environment,
  'proxmox.config': containerFields.proxmox.children.config,
};

export type ContainerFamily = keyof typeof families;
export const containerLayout = new Layout<ContainerFamily>(containerFields, families, 'mounts');

export type ContainerDeclaration<P extends 'vm' | ContainerFamily> = P extends ContainerFamily
  ? (typeof families)[P]['children']
  : typeof containerFields;
type Of<P extends 'vm' | ContainerFamily> = Settings<ContainerDeclaration<P>>;

export type Mount = Of<'mounts'>;
export type ContainerSpec = { readonly vm: Of<'vm'> } & { readonly [F in ContainerFamily]: BySlot<Of<F>> };
export type PartialContainerSpec = { readonly vm: Partial<Of<'vm'>> } & {
  readonly [F in ContainerFamily]?: BySlot<Partial<Of<F>>>;
};
