// The types of a platform's rules, for VMs.

import type { Settings } from '../../schema/field.ts';
import type { PlatformName } from '../../schema/provider-fields.ts';
import type { DeviceRules, Facts, Rules, Situation } from '../rules.ts';
import type { DeclarationOf, Family, Part, VmSpec } from './spec.ts';

export type VmSituation<F extends Facts = Facts> = Situation<F, VmSpec>;
export type VmDeviceRules<F extends Facts = Facts> = DeviceRules<F, VmSpec>;
export type VmRules<F extends Facts = Facts> = Rules<F, VmSpec>;

type OtherPlatform<Own extends PlatformName> = `${Exclude<PlatformName, Own>}.${string}`;

/** The fields of a part that a platform holds. Power is the core's to read and set. */
export type Held<P extends Part, Own extends PlatformName> = Omit<
  Settings<DeclarationOf<P>, 'setting' | 'sticky'>,
  'power' | OtherPlatform<Own>
>;

export type GivenAtCreation<P extends Part, Own extends PlatformName> = Omit<
  Settings<DeclarationOf<P>, 'creation'>,
  OtherPlatform<Own>
>;

export type FamilyOn<Own extends PlatformName> = Exclude<Family, OtherPlatform<Own>>;
