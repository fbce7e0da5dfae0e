// What the oracle reads of a platform after every apply. It asks the platform itself, and has to be cheap.
import { platform } from '../platform.ts';

export interface Guest {
  uuid: string;
  name: string;
  isRunning: boolean;
  isTemplate: boolean;
  /** By slot, `efi` and `tpm` included: the volume, then those beneath it. */
  disks: Record<string, string[]>;
  media: string[];
  snapshots: string[];
  /** Any write that matters alters it. */
  definition: string;
  remove(): Promise<unknown>;
}

export interface Site {
  /** Two may have one name. */
  guests(prefix: string): Promise<Guest[]>;
  /** Gives a volume a mark of its own. What nothing ever writes to, such as an ISO, may be told by what the platform knows of it. */
  mark(volume: string): Promise<string>;
  /** Undefined if the volume is gone, and some other text if it was never marked. Works while its storage is away. */
  markOn(volume: string): Promise<string | undefined>;
}

export const { site }: { site: Site } = await import(`./sites/${platform.name}.ts`);
