// Container templates: tar archives of a root file system or of an OCI image, which are stored as they come. Pure.

export const TEMPLATE_FORMATS = ['tar', 'tar.gz', 'tar.xz', 'tar.zst', 'tar.bz2'] as const;
export type TemplateFormat = (typeof TEMPLATE_FORMATS)[number];

const BLOCK = 512;
const TOP_LEVEL =
  /^((s?bin|boot|dev|etc|home|lib\w*|media|mnt|nix|opt|proc|root|run|srv|sys|tmp|usr|var|blobs)(\/|$)|(oci-layout|index\.json)$)/;
/** Someone may have packed a disk with its path. A system has such names only among its own programs. */
const DISK = /^(?!boot\/|usr\/|lib).*\.(vmdk|qcow2|raw|img|vhdx?|vdi|ovf)(\.gz)?$/i;

export function templateFormatOf(compression: 'gz' | 'xz' | 'zstd' | 'bz2' | undefined): TemplateFormat {
  return compression ? `tar.${compression === 'zstd' ? 'zst' : compression}` : 'tar';
}

/** By the entries that begin within `head`. */
export function isTemplateArchive(head: Buffer): boolean {
  const names: string[] = [];
  for (let at = 0; at + BLOCK <= head.length && head[at] !== 0; ) {
    const field = (start: number, length: number): string =>
      head.toString('latin1', at + start, at + start + length).replace(/\0.*/s, '');
    names.push(field(0, 100).replace(/^\.?\//, ''));
    at += BLOCK * (1 + Math.ceil(Math.abs(Number.parseInt(field(124, 12), 8)) / BLOCK));
  }
  return names.some((name) => TOP_LEVEL.test(name)) && !names.some((name) => DISK.test(name));
}
