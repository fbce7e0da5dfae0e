import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export type SeedFiles = Record<string, string>;

/** `test/<name>/seeds.ts` exports this as `seeds`. */
export interface Seeds {
  /** Every seed that the guest could read, as the platform has it. */
  of(name: string): Promise<SeedFiles[]>;
  /** Gives the stopped VM a seed, the way other tools do on this platform. */
  giveForeign(name: string, files: SeedFiles): Promise<void>;
}

/** Made by genisoimage. */
export function cidata(files: SeedFiles): Buffer {
  const folder = mkdtempSync(join(tmpdir(), 'cidata-'));
  try {
    for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
    const flags = ['-quiet', '-o', 'out.iso', '-V', 'cidata', '-J', '-r'];
    execFileSync('genisoimage', [...flags, ...Object.keys(files)], { cwd: folder });
    return readFileSync(join(folder, 'out.iso'));
  } finally {
    rmSync(folder, { recursive: true });
  }
}
