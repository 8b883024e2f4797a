// Labelled examples as a file gives them, before they are split or standardised.

/** Features become one array on the device, of 2 GiB at most. */
export const MAX_VALUES = 2 ** 29;

export interface Examples {
  /** The features of one row, at the file's own precision. */
  row(index: number): ArrayLike<number>;
  /** Each row's position in `classes`. */
  readonly labels: Int32Array;
  /** If the data comes with a test set, how many of the last rows are that set. */
  readonly testRows?: number;
  /** The shape of one example: `[columns]` in a table, `[height, width]` for an image. */
  readonly shape: readonly number[];
  /** Only tables have names. */
  readonly featureNames?: readonly string[];
  readonly labelName?: string;
  readonly classes: readonly string[];
  /** What the reader assumed or left out, for the user to see. */
  readonly notes: readonly string[];
}
