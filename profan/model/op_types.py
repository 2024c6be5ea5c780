"""Families of TensorFlow op types."""

COMPARISONS = frozenset(
    "Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot IsNan IsInf IsFinite".split()
)
# Those that have generated GPU kernels.
ELEMENTWISE = COMPARISONS | frozenset(
    "Abs Acos Acosh Add AddV2 Angle Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Cast Ceil "
    "Complex ComplexAbs Conj Cos Cosh Digamma Div DivNoNan Elu Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Imag "
    "Inv Invert LeftShift Lgamma Log Log1p Maximum Minimum Mul MulNoNan Neg NextAfter OnesLike Polygamma Pow Real "
    "RealDiv Reciprocal Relu RightShift Rint Round Rsqrt Select SelectV2 Selu Sigmoid Sign Sin Sinh Softplus "
    "Softsign Sqrt Square SquaredDifference Sub Tan Tanh TruncateDiv Xdivy Xlog1py Xlogy ZerosLike Zeta".split()
)
