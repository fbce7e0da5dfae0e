// What a guest reads at first boot, as the core and the drivers pass it on.

import type { Values } from '../../schema/field.ts';

export type SeedFiles = Readonly<Record<string, string | Uint8Array>>;
export type SeedFormat = 'nocloud' | 'configdrive';

/** The settings that no platform has a readable record of, so that only the seed holds them. */
export const SEED_PARTS = [
  'cloud_init.password',
  'cloud_init.user_data',
  'cloud_init.vendor_data',
  'cloud_init.network_config',
  'cloud_init.meta_data',
  'ignition',
  'combustion',
] as const;
export type SeedPart = (typeof SEED_PARTS)[number];

/** A seed that a guest has now, whoever made it. */
export interface FoundSeed {
  /** By their paths on a CD. */
  readonly files: SeedFiles;
  /** Unset where it is on no CD. */
  readonly format?: SeedFormat | undefined;
  /** The platform makes it from settings of its own, which stay for as long as it does. */
  readonly isByPlatform?: boolean;
  /** It stays behind when the guest migrates. */
  readonly isLocal?: boolean;
  /** It has stayed behind, so the guest's host does not have it. */
  readonly isMissing?: boolean;
  /** Where the files cannot be read: the end of its instance id. */
  readonly token?: string | undefined;
  /** As the platform holds it beside the files. */
  readonly password?: string | undefined;
  /** The parts that it has and that the platform will not give back. */
  readonly withheld?: readonly SeedPart[] | 'unknown' | undefined;
}

export interface SeedRequest {
  /** The VM's own. A write-only secret that is not to be sent is empty. */
  readonly settings: Values;
  readonly former: Values;
  readonly nics: Readonly<Record<string, Values>>;
  /** The keys of the settings that the configuration declares, that it did, and that are write-only and not to be sent. */
  readonly declared: readonly string[];
  readonly declaredBefore: readonly string[];
  readonly sealed: readonly string[];
  readonly isNew: boolean;
  /** The seed only moves, so it keeps its instance id. */
  readonly isSame: boolean;
  readonly isByPlatform: boolean;
  readonly readdresses: boolean;
  readonly keepsHostKeys: boolean;
}

/** What only the driver knows, once the NICs exist. */
export interface SeedIdentity {
  readonly uuid: string;
  readonly macs: Readonly<Record<string, string>>;
  /** A script of the platform's, for cloud-init to run early in each boot. */
  readonly boothook?: string | undefined;
}

export interface Seed {
  /** Random, so it says nothing of the content. */
  readonly token: string;
  readonly format: SeedFormat;
  readonly parts: readonly SeedPart[];
  /** In NoCloud's form, whatever the format. */
  readonly files: SeedFiles;
  readonly ignition: string | undefined;
  readonly combustion: string | undefined;
  iso(): Buffer;
}

/** No seed is larger, so a larger CD need not be read. */
export const LARGEST_SEED = 16 * 1024 * 1024;
