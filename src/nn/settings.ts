// The classifier's settings, and defaults that suit the size of the data.

export interface Settings {
  /** The width of each hidden layer. */
  readonly hidden: readonly number[];
  readonly epochs: number;
  readonly batch: number;
  /** The first step's rate. It falls in a straight line to zero. */
  readonly lr: number;
  readonly seed: number;
}

const LARGE_ROWS = 10_000;
/** A small set needs as many updates as a larger one, and so more epochs. */
const FEWEST_STEPS = 600;
const FEWEST_EPOCHS = 10;

export function chooseSettings(rows: number, given: Partial<Settings> & Pick<Settings, 'seed'>): Settings {
  const usual = rows >= LARGE_ROWS ? { hidden: [256], batch: 128, lr: 0.003 } : { hidden: [128], batch: 64, lr: 0.01 };
  const batch = Math.min(given.batch ?? usual.batch, rows);
  return {
    hidden: given.hidden ?? usual.hidden,
    epochs: given.epochs ?? Math.max(FEWEST_EPOCHS, Math.ceil(FEWEST_STEPS / Math.ceil(rows / batch))),
    batch,
    lr: given.lr ?? usual.lr,
    seed: given.seed,
  };
}
