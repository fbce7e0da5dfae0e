export interface Entry {
  readonly name: string;
  /** Unset for a link or a folder. */
  readonly content?: () => AsyncIterable<Uint8Array>;
}
