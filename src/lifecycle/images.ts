import type { Content, Images } from '../guests/images.ts';

/** What the images of a run hold. The CLI refreshes, plans and makes an image before the guests that refer to it. */
export class RunImages implements Images {
  readonly existing: Record<string, Content> = {};
  readonly made: Record<string, Content> = {};
  readonly upcoming: Images['upcoming'][number][] = [];

  /** For a guest that has `recorded` from its last refresh. Plan and apply must see the same, and share only that. */
  seenFrom(recorded: Images['existing']): Images {
    return { existing: recorded, made: this.made, upcoming: this.upcoming };
  }
}
