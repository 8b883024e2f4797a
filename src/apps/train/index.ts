// The public names of `freshet/train`.

export { loadPredictor, type Prediction, type Predictor } from './predictor.js';
