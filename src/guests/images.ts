// What an image holds, as far as its configuration tells. Ids say nothing of that: they are random, or used again.

/** Short digests: one of its `source`, and its checksum under the name of the algorithm. */
export type Content = Readonly<Record<string, string>>;

/** The images of a run, by id. */
export interface Images {
  /** As the last refresh found them. Private state carries these, since an apply never hears of an unchanged image. */
  readonly existing: Readonly<Record<string, Content>>;
  readonly made: Readonly<Record<string, Content>>;
  /** Those that the run is yet to make. `content` is undefined while an input is unknown. */
  readonly upcoming: readonly { readonly name: string; readonly content: Content | undefined }[];
}

export const NO_IMAGES: Images = { existing: {}, made: {}, upcoming: [] };

/** By checksum where both have one of the same kind, else by source. */
export function isSameContent(a: Content, b: Content): boolean {
  const trait = Object.keys(a).find((name) => name !== 'source' && name in b) ?? 'source';
  return a[trait] === b[trait];
}
